//! Telling a backend that still waits from a connection that is lost. To the client, both are silence.

use std::{fmt, time::Duration};

use crate::{
    Connection, DatabaseError, Limits, Schema,
    tag::{CLASS, Tag},
};

/// A backend that waits for its client is no reason to wait: its connection is lost.
const BUSY: &str = "
    select tag.objid::integer, tag.pid, backend.wait_event_type, backend.wait_event
    from pg_catalog.pg_locks as tag join pg_catalog.pg_stat_activity as backend using (pid)
    where tag.locktype = 'advisory' and tag.classid = $1::oid and tag.objsubid = 2
      and backend.wait_event_type is distinct from 'Client'";

/// A backend that is at work on a tagged transaction, or waits for something other than its client.
#[derive(Debug)]
pub struct BusyBackend {
    /// The tag of its transaction.
    pub tag: Tag,
    pid: i32,
    wait_type: Option<String>,
    wait: Option<String>,
}

impl BusyBackend {
    /// Begins the transaction for [`all`](Self::all).
    pub fn begin(deadline: Duration) -> String {
        // What a backend waits for is shown only to the role that logged in.
        format!("{}; set local role none", Limits::within(deadline).begin())
    }

    /// All that the server has.
    pub async fn all(mut connection: Connection<'_>) -> Result<Vec<Self>, DatabaseError> {
        let rows = match connection.query(&Schema::default(), BUSY, &[&CLASS]).await {
            // Where the views are closed to this role, a lost connection must still be replaced.
            Err(error) if error.class() == Some(crate::sqlstate::SqlClass::NoPrivilege) => {
                Vec::new()
            }
            rows => rows?,
        };
        let backends = rows.iter().map(|row| {
            Ok(Self {
                tag: Tag(row.get(0)?),
                pid: row.get(1)?,
                wait_type: row.get(2)?,
                wait: row.get(3)?,
            })
        });
        backends.collect()
    }
}

impl fmt::Display for BusyBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "backend {} ", self.pid)?;
        match (self.wait_type.as_deref(), self.wait.as_deref()) {
            (_, Some("SyncRep")) => f.write_str("waits for a synchronous standby"),
            (Some("Lock"), _) => f.write_str("waits for a lock"),
            (_, Some(event)) => write!(f, "waits for {event}"),
            (_, None) => f.write_str("is still at work"),
        }
    }
}
