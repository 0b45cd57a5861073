//! Reading back staged events, so that a service can test its handlers without Kafka.

use oncebox_core::{DatabaseError, Row, Transaction, headers};
use serde::Deserialize;
use uuid::Uuid;

use crate::Outbox;

const PENDING: &str = "select id, topic, key, payload, headers from {schema}.outbox order by seq";

/// An event that is staged or scheduled, and not yet published.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Staged {
    /// The id that consumers will see.
    pub id: Uuid,
    /// Where it will go.
    pub topic: String,
    /// Its key, if it has one.
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub payload: Option<Vec<u8>>,
    headers: Vec<u8>,
}

impl Staged {
    /// Parses the payload. A tombstone reads as `null`.
    ///
    /// # Errors
    /// If it is not JSON for `T`.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(self.payload.as_deref().unwrap_or(b"null"))
    }

    /// The value of the last header called `name`, unless that is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        headers::last(&self.headers, name)
    }

    pub(crate) fn from_row(row: &Row) -> Result<Self, DatabaseError> {
        Ok(Self {
            id: row.get(0)?,
            topic: row.get(1)?,
            key: row.get(2)?,
            payload: row.get(3)?,
            headers: row.get::<Option<_>>(4)?.unwrap_or_default(),
        })
    }
}

impl Outbox {
    /// Every event that `tx` can see and no relay has published yet, oldest first. For tests: it
    /// reads them all into memory, and needs `SELECT` on the table.
    ///
    /// # Errors
    /// If the statement fails.
    pub async fn staged(&self, mut tx: impl Transaction) -> Result<Vec<Staged>, DatabaseError> {
        let rows = tx.connection().query(&self.schema, PENDING, &[]).await?;
        rows.iter().map(Staged::from_row).collect()
    }
}
