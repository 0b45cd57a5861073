//! How many events have passed through the outbox, by Postgres's own statistics.

use crate::{database::Database, error::Result};

const READ: &str = "select pg_stat_get_tuples_inserted(outbox), pg_stat_get_tuples_deleted(outbox)
    from cast('{schema}.outbox' as regclass) as outbox";

/// The outbox's counters. They lag by a few seconds, and start again after a crash or a failover.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Traffic {
    /// The events that were staged or fired, those of transactions that rolled back included.
    pub entered: i64,
    /// The events that were published or discarded.
    pub left: i64,
}

impl Traffic {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let row = database.query_one(READ, &[]).await?;
        Ok(Self {
            entered: row.get(0)?,
            left: row.get(1)?,
        })
    }
}
