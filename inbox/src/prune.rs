//! Forgetting ids whose retention has passed.

use std::time::Duration;

use crate::{
    error::Error,
    inbox::Inbox,
    pool::Pool,
    store::{
        handle::Store,
        offsets::progress,
        pruning::{self, Pruned},
    },
};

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
        progress::forget_topic(&self.store(), &self.config.name, topic).await
    }
}

/// How long to rest between two rounds.
pub(crate) fn interval(retention: Duration) -> Duration {
    (retention / 2).clamp(Duration::from_secs(1), Duration::from_secs(30))
}

pub(crate) async fn prune(store: &Store) -> Result<Pruned, Error> {
    pruning::prune(store, &store.config.name, &store.witness).await
}
