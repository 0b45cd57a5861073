//! A relay that is ready to run.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use oncebox_core::{ServicePart, Stop};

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
        let health = Health::new(config.timeout, config.labels());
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
        let mut supervisor =
            Supervisor::new(Leader::new(self.config.clone(), self.health.clone(), None));
        let allowed = supervisor.allowed_chores();
        tokio::select! {
            result = supervisor.run_until(shutdown, STOP_TIMEOUT) => result,
            never = Box::pin(maintenance(&self.config, &self.health, allowed)) => match never {},
        }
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
