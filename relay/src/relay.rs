//! A relay that is ready to run.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use oncebox_driver::{ServicePart, Stop};
use tokio::{sync::watch, time::timeout};

use crate::{
    config::Config,
    error::Error,
    health::Health,
    lead::Leader,
    store::maintenance,
    supervisor::{STOP_TIMEOUT, Supervisor},
};

/// Publishes one outbox to Kafka. Run as many as you like: one leads, and the others stand by.
#[derive(Debug)]
pub struct Relay {
    config: Arc<Config>,
    health: Health,
}

impl Relay {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        let health = Health::new(config.timeout);
        Self { config, health }
    }

    /// A view of this relay that stays live while it runs.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Runs until `shutdown` completes, then finishes its batch and hands over the lease, within
    /// three seconds. Dropping the future is as safe as a crash.
    ///
    /// # Errors
    /// Only at the start, for what waiting cannot mend: wrong credentials or settings, or a missing
    /// schema. Outages are waited out.
    pub async fn run(self, shutdown: impl Future) -> Result<(), Error> {
        let (stop, stopping) = watch::channel(false);
        let mut supervisor = Supervisor::new(Leader::new(self.config.clone(), self.health.clone()));
        let result = {
            // Each is boxed, or the caller's future could nest more deeply than the compiler allows.
            let mut supervising = Box::pin(supervisor.run(stopping));
            tokio::select! {
                result = &mut supervising => result,
                never = Box::pin(maintenance(&self.config, &self.health)) => match never {},
                _ = shutdown => {
                    stop.send_replace(true);
                    timeout(STOP_TIMEOUT, supervising).await.unwrap_or(Ok(()))
                }
            }
        };
        Box::pin(supervisor.hand_over()).await;
        result
    }
}

impl ServicePart for Relay {
    fn run_until(
        self,
        stop: Stop,
    ) -> BoxFuture<'static, Result<(), Box<dyn std::error::Error + Send + Sync>>> {
        Box::pin(async move { Ok(self.run(stop).await?) })
    }
}
