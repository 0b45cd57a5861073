//! Telling a backend that still waits from a connection that is lost. To the client, both are silence.
//!
//! A transaction holds a *tag*: a shared advisory lock that nothing ever waits for. Unlike a process
//! id, it is known before the server has answered, holds behind a pooler, lasts through the
//! commit's wait for a standby, and is gone after a restart or a failover.

use std::{
    fmt,
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use uuid::Uuid;

use crate::{Connection, DatabaseError, Limits, Param};

/// The first key of every tag.
const CLASS: i32 = i32::from_be_bytes(*b"once");

/// A backend that waits for its client is no reason to wait: its connection is lost.
const BUSY: &str = "
    select tag.objid::integer, tag.pid, backend.wait_event_type, backend.wait_event
    from pg_catalog.pg_locks as tag join pg_catalog.pg_stat_activity as backend using (pid)
    where tag.locktype = 'advisory' and tag.classid = $1::oid and tag.objsubid = 2
      and backend.wait_event_type is distinct from 'Client'";

/// Names a transaction on the server. See [`Limits::tag`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(i32);

impl Tag {
    /// Should another process pick the same, one of the two only waits a little longer.
    pub fn unique() -> Self {
        static NEXT: LazyLock<AtomicU32> =
            LazyLock::new(|| AtomicU32::new(Uuid::new_v4().as_fields().0));
        Self((NEXT.fetch_add(1, Ordering::Relaxed) & (u32::MAX >> 1)).cast_signed())
    }

    pub(crate) fn take(self) -> String {
        format!("pg_try_advisory_xact_lock_shared({CLASS}, {})", self.0)
    }
}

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
        let rows = match connection.query(BUSY, &[Param::Int(Some(CLASS))]).await {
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
