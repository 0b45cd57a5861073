//! Pruning in the background, for an inbox that no Kafka consumer looks after.

use std::fmt;

use futures_util::future::BoxFuture;
use oncebox_core::{ServicePart, Stop};
use tokio::time::sleep;
use tracing::warn;

use crate::{
    error::{BoxError, Error, ErrorKind},
    inbox::Inbox,
    pool::Pool,
    prune::{interval, prune},
    store::handle::Store,
};

/// Forgets an inbox's expired ids now and then. [`Inbox::pruner`] makes one.
#[must_use = "a pruner does nothing until it is run"]
pub struct Pruner(Store);

impl<P: Pool> Inbox<P> {
    /// A part for a [`Service`](crate::Service) that keeps [pruning](Self::prune) this inbox. A Kafka
    /// consumer needs none.
    pub fn pruner(&self) -> Pruner {
        Pruner(self.store())
    }
}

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
        loop {
            match prune(&self.0).await {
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
