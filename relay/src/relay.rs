//! A relay that is ready to run.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use oncebox_core::{ServicePart, Stop};
use tokio::sync::watch;

use crate::{
    config::Config,
    error::Error,
    fault::Fault,
    health::Health,
    host::{Connections, Host},
    lead::{FullPace, Leader},
    store::{Lease, Store, maintenance},
    supervisor::Supervisor,
};

/// Publishes one outbox to Kafka. Run as many as you like: one leads, and the others stand by.
#[derive(Debug)]
pub struct Relay {
    config: Arc<Config>,
    health: Health,
}

impl Relay {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        let health = Health::new(config.timeout, config.labels.clone());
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
        let mut supervisor = Supervisor::new(self.config.clone(), self.health.clone(), Alone);
        let allowed = supervisor.allowed_chores();
        tokio::select! {
            result = supervisor.run_until(shutdown) => result,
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

/// A relay that waits for no other outbox, and leads with two connections.
struct Alone;

impl Host for Alone {
    type Permit = ();

    const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
    const LONGEST_WAIT: Duration = Duration::from_secs(3);
    const STOP_TIMEOUT: Duration = Duration::from_secs(1);
    const FAILS_AT_START: bool = true;

    async fn permit(&self) {}

    async fn lead(
        &mut self,
        leader: &mut Leader,
        Connections { control, fetch, .. }: &mut Connections<()>,
        lease: &Lease,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
        let means = async {
            let open = match fetch.take() {
                Some(open) => open,
                None => Store::connect(&control.config).await?,
            };
            Ok((FullPace, &*fetch.insert(open)))
        };
        leader.lead(control, lease, means, stopping).await
    }

    async fn wait(&mut self, time: Duration, _: &mut Option<Connections<()>>) {
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
    }
}
