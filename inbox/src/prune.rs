//! Forgetting ids whose retention has passed.

use std::time::Duration;

use crate::{
    error::Error,
    inbox::Inbox,
    pool::Pool,
    store::{attempts, clock, handle::Store, ids, offsets::progress},
    telemetry,
};

/// What [`Inbox::prune`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// How many ids were forgotten.
    pub ids: u64,
    /// A topic that the consumer has not caught up with for over an hour. Until it has, or until
    /// [`Inbox::forget_topic`], no further ids expire.
    pub held_back_by: Option<String>,
}

impl<P: Pool> Inbox<P> {
    /// Forgets this consumer's expired ids, in small transactions. A Kafka consumer does this by
    /// itself; others can run a [`pruner`](Self::pruner). Any number of callers may run at once.
    ///
    /// # Errors
    /// If Postgres fails. The batches before that stay deleted.
    pub async fn prune(&self) -> Result<Pruned, Error> {
        prune(&self.store()).await
    }

    /// Declares that this consumer no longer reads `topic`, so that pruning stops waiting for it.
    /// Returns whether it ever read it. A consumer that does read it takes this back.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn forget_topic(&self, topic: &str) -> Result<bool, Error> {
        progress::forget_topic(&self.store(), topic).await
    }
}

/// How long to rest between two rounds.
pub(crate) fn interval(retention: Duration) -> Duration {
    (retention / 2).clamp(Duration::from_secs(1), Duration::from_secs(30))
}

pub(crate) async fn prune(store: &Store) -> Result<Pruned, Error> {
    let went_back = clock::look(store).await?;
    attempts::prune(store).await?;
    let horizon = progress::horizon(store, went_back).await?;
    let (mut total, mut next_ms) = (0, Some(0));
    while let Some(from_ms) = next_ms {
        let count;
        (count, next_ms) = ids::prune(store, from_ms, horizon.until_ms).await?;
        total += count;
        telemetry::pruned(&store.config.name, count);
    }
    Ok(Pruned {
        ids: total,
        held_back_by: horizon.held_back_by,
    })
}
