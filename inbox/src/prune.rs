//! Forgetting ids whose retention has passed.

use std::{fmt, time::Duration};

use futures_util::future::BoxFuture;
use oncebox_core::{ServicePart, Stop};
use tokio::time::sleep;
use tracing::warn;

use crate::{
    error::{BoxError, Error, ErrorKind},
    inbox::Inbox,
    pool::Pool,
    store::{
        handle::Store,
        offsets::progress,
        pruning::{self, Place, Pruned},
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

    /// A part for a [`Service`](crate::Service) that keeps [pruning](Self::prune) this inbox. A Kafka
    /// consumer needs none.
    pub fn pruner(&self) -> Pruner {
        Pruner(self.store())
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
    prune_from(store, &mut Place::default()).await
}

/// One of many rounds.
pub(crate) async fn prune_from(store: &Store, place: &mut Place) -> Result<Pruned, Error> {
    pruning::prune(store, &store.config.name, &store.witness, place).await
}

/// Forgets an inbox's expired ids now and then. [`Inbox::pruner`] makes one.
#[must_use = "a pruner does nothing until it is run"]
pub struct Pruner(Store);

impl Pruner {
    /// Prunes at once and then every 30 seconds, until `shutdown` completes. Outages are waited out.
    ///
    /// # Errors
    /// Only at the start, if an operator must act: for a missing schema or grant.
    pub async fn run(self, shutdown: impl Future) -> Result<(), Error> {
        tokio::select! {
            error = self.keep_pruning() => Err(error),
            _ = shutdown => Ok(()),
        }
    }

    async fn keep_pruning(&self) -> Error {
        let (config, mut is_first) = (&self.0.config, true);
        let mut place = Place::default();
        loop {
            match prune_from(&self.0, &mut place).await {
                Err(error)
                    if is_first
                        && matches!(error.kind(), ErrorKind::Setup | ErrorKind::Invalid) =>
                {
                    return error;
                }
                Err(error) => {
                    warn!(consumer = %config.name, %error, "cannot prune the inbox; trying again later")
                }
                Ok(_) => {}
            }
            is_first = false;
            sleep(interval(config.retention)).await;
        }
    }
}

impl ServicePart for Pruner {
    fn run_until(self, stop: Stop) -> BoxFuture<'static, Result<(), BoxError>> {
        Box::pin(async move { Ok(self.run(stop).await?) })
    }
}

impl fmt::Debug for Pruner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pruner").field(&self.0.config.name).finish()
    }
}
