//! How many events have passed through the outbox, by Postgres's own statistics.

use oncebox_inbox::store::Runner;

use crate::{database::Database, error::Result, store::outbox};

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
        let row = database.row(outbox::TRAFFIC, &[]).await?;
        Ok(Self {
            entered: row.named("entered")?,
            left: row.named("departed")?,
        })
    }
}
