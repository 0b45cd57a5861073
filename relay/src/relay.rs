//! The relay's life: stand by, lead, and start afresh after every fault.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    Error, ErrorKind, Health, RelayBuilder,
    builder::Config,
    fault::Fault,
    lead::{Leader, Stores},
    outage::jitter,
    store::{Store, upkeep},
};

const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
/// For each part of stopping. What is left undone, the next leader's recovery does.
const STOP_PATIENCE: Duration = Duration::from_secs(1);

/// Being fenced this often, with no other leader in between, means a rival outside our database.
const RIVAL_FENCINGS: usize = 3;
const RIVAL_WINDOW: Duration = Duration::from_secs(60);
const RIVAL_WAIT: Duration = Duration::from_secs(10);
const RIVAL: &str = "fenced again and again: another outbox, perhaps a copy of this database, publishes under the \
                     same name, so events can be duplicated. Stop its relay, or give it another --name";

/// Publishes one outbox to Kafka. Run as many as you like: one leads, and the others stand by.
#[derive(Debug)]
pub struct Relay {
    config: Arc<Config>,
    health: Health,
}

impl Relay {
    /// Starts from a Postgres connection string and Kafka's `HOST:PORT,...`.
    pub fn builder(database_url: impl AsRef<str>, brokers: impl AsRef<str>) -> RelayBuilder {
        RelayBuilder::new(database_url.as_ref(), brokers.as_ref())
    }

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
        let mut supervisor = Supervisor {
            leader: Leader::new(self.config.clone(), self.health.clone()),
            stores: None,
            led: None,
            fencings: Vec::new(),
        };
        let result = {
            let mut supervising = pin!(supervisor.run(stopping));
            tokio::select! {
                result = &mut supervising => result,
                never = upkeep(&self.config, &self.health) => match never {},
                _ = shutdown => {
                    stop.send_replace(true);
                    timeout(STOP_PATIENCE, supervising).await.unwrap_or(Ok(()))
                }
            }
        };
        supervisor.hand_over().await;
        result
    }
}

struct Supervisor {
    leader: Leader,
    /// Taken out while in use, so that connections with an abandoned statement are dropped.
    stores: Option<Stores>,
    /// Whether the last look at the lease found it ours. Once there has been one, every fault is waited out.
    led: Option<bool>,
    fencings: Vec<Instant>,
}

impl Supervisor {
    async fn run(&mut self, mut stopping: watch::Receiver<bool>) -> Result<(), Error> {
        while !*stopping.borrow() {
            let wait = match self.attempt(&mut stopping).await {
                Ok(()) => STANDBY_INTERVAL,
                Err(fault) => self.react(fault).await?,
            };
            if !wait.is_zero() {
                tokio::select! {
                    () = sleep(wait) => {}
                    _ = stopping.wait_for(|stop| *stop) => {}
                }
            }
        }
        Ok(())
    }

    /// Leads if the lease can be had. `Ok` if it cannot, or if the relay is stopping.
    async fn attempt(&mut self, stopping: &mut watch::Receiver<bool>) -> Result<(), Fault> {
        let mut stores = self.take_stores().await?;
        let lease = stores.control.take_lease(&self.leader.identity).await?;
        self.leader.health.set_leader(lease.taken);
        if self.led.replace(lease.taken) != Some(lease.taken) {
            tracing::info!(
                "{}",
                if lease.taken {
                    "leading"
                } else {
                    "standing by"
                }
            );
        }
        let result = if lease.taken {
            self.leader.lead(&mut stores, lease, stopping).await
        } else {
            (stores.fetch, self.fencings) = (None, Vec::new());
            self.leader.stand_by(lease.problem);
            Ok(())
        };
        if !matches!(&result, Err(Fault::Failed(error)) if error.kind() != ErrorKind::Kafka) {
            self.stores = Some(stores);
        }
        result
    }

    /// Returns how long to wait before recovering.
    async fn react(&mut self, fault: Fault) -> Result<Duration, Error> {
        metrics::counter!("oncebox_relay_recoveries_total", "cause" => fault.cause()).increment(1);
        tracing::debug!(cause = fault.cause(), "recovering");
        match fault {
            Fault::ProducerSpent => {}
            Fault::Outdated => self.leader.caution.forget_verdicts(),
            Fault::Refused { last_seq, blame } => self.leader.caution.note_refusal(last_seq, blame),
            Fault::Fenced => {
                self.fencings.retain(|at| at.elapsed() < RIVAL_WINDOW);
                self.fencings.push(Instant::now());
                if self.fencings.len() >= RIVAL_FENCINGS {
                    self.leader.health.raise_alarm(RIVAL, RIVAL_WINDOW);
                    self.report(&Error::new(ErrorKind::Kafka, RIVAL)).await;
                    return Ok(jitter(RIVAL_WAIT));
                }
            }
            Fault::Failed(error)
                if self.led.is_none()
                    && matches!(error.kind(), ErrorKind::Settings | ErrorKind::Schema) =>
            {
                return Err(error);
            }
            Fault::Failed(error) => return Ok(self.report(&error).await),
        }
        Ok(Duration::ZERO)
    }

    async fn take_stores(&mut self) -> Result<Stores, Error> {
        if let Some(stores) = self.stores.take() {
            return Ok(stores);
        }
        let control = Store::connect(&self.leader.config).await?;
        control.check_schema().await?;
        Ok(Stores {
            control,
            fetch: None,
            bookmark: None,
        })
    }

    /// Returns how long to wait.
    async fn report(&mut self, error: &Error) -> Duration {
        let wait = self.leader.outage.note(error);
        self.leader.health.note_problem(error.to_string());
        // A standby may have a better path to whatever is failing.
        let give_up = self.leader.health.is_leader()
            && self.leader.outage.duration() >= self.leader.config.lease;
        if give_up || self.stores.is_some() {
            // If this fails too, the lease runs out by itself.
            let _ = self.tell_others(error, give_up).await;
        }
        if !give_up {
            return wait;
        }
        self.leader.health.set_leader(false);
        wait + STANDBY_INTERVAL * 2
    }

    async fn tell_others(&mut self, error: &Error, give_up: bool) -> Result<(), Error> {
        let stores = self.take_stores().await?;
        stores
            .control
            .note_problem(&self.leader.identity, Some(&error.to_string()))
            .await?;
        if give_up {
            stores.control.release_lease(&self.leader.identity).await?;
        }
        self.stores = Some(stores);
        Ok(())
    }

    async fn hand_over(&mut self) {
        if self.led == Some(true) {
            let release = async {
                self.take_stores()
                    .await?
                    .control
                    .release_lease(&self.leader.identity)
                    .await
            };
            if !matches!(timeout(STOP_PATIENCE, release).await, Ok(Ok(()))) {
                tracing::warn!(
                    "cannot hand over the lease, so a standby must wait for it to expire"
                );
            }
        }
        self.leader.health.set_leader(false);
        self.leader.threads.wait_for_all(STOP_PATIENCE).await;
    }
}
