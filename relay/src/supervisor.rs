//! The relay's life: stand by, lead, and start afresh after every fault.

use std::time::Duration;

use oncebox_driver::Backoff;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    error::{Error, ErrorKind},
    fault::Fault,
    lead::{Leader, Stores, lead},
    store::Store,
};

const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
/// For each part of stopping. What is left undone, the next leader's recovery does.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Being fenced this often, with no other leader in between, means a rival outside our database.
const RIVAL_FENCINGS: usize = 3;
const RIVAL_WINDOW: Duration = Duration::from_secs(60);
const RIVAL_WAIT: Duration = Duration::from_secs(10);
const RIVAL: &str = "fenced again and again: another outbox, perhaps a copy of this database, publishes under the \
                     same name, so events can be duplicated. Stop its relay, or give it another --name";

pub(crate) struct Supervisor {
    leader: Leader,
    /// Taken out while in use, so that connections with an abandoned statement are dropped.
    stores: Option<Stores>,
    /// Whether the server is known to have finished all that was sent on earlier connections.
    earlier_ended: bool,
    /// Whether the last look at the lease found it ours. Once there has been one, every fault is waited out.
    led: Option<bool>,
    fencings: Vec<Instant>,
}

impl Supervisor {
    pub(crate) fn new(leader: Leader) -> Self {
        Self {
            leader,
            stores: None,
            earlier_ended: true,
            led: None,
            fencings: Vec::new(),
        }
    }

    pub(crate) async fn run(&mut self, mut stopping: watch::Receiver<bool>) -> Result<(), Error> {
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
        let result = self.lead_or_stand_by(&mut stores, stopping).await;
        let error = match &result {
            Err(Fault::Failed(error)) => Some(error),
            _ => None,
        };
        self.put_back(stores, error);
        result
    }

    async fn lead_or_stand_by(
        &mut self,
        stores: &mut Stores,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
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
        if lease.taken {
            lead(&mut self.leader, stores, lease, stopping).await
        } else {
            (stores.fetch, self.fencings) = (None, Vec::new());
            self.leader.stand_by(lease.problem);
            Ok(())
        }
    }

    /// Returns how long to wait before recovering.
    async fn react(&mut self, fault: Fault) -> Result<Duration, Error> {
        metrics::counter!("oncebox_relay_recoveries_total", "cause" => fault.cause()).increment(1);
        tracing::debug!(cause = fault.cause(), "recovering");
        match fault {
            Fault::ProducerSpent | Fault::Outdated | Fault::Refused(_) => {}
            Fault::Fenced => {
                self.fencings.retain(|at| at.elapsed() < RIVAL_WINDOW);
                self.fencings.push(Instant::now());
                if self.fencings.len() >= RIVAL_FENCINGS {
                    self.leader.health.raise_alarm(RIVAL, RIVAL_WINDOW);
                    self.report(&Error::new(ErrorKind::Kafka, RIVAL)).await;
                    return Ok(Backoff::new(RIVAL_WAIT, RIVAL_WAIT).after(1));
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

    /// A backend outlives its connection while it waits. Sending nothing until it has ended keeps
    /// their number from growing.
    async fn take_stores(&mut self) -> Result<Stores, Error> {
        let stores = match self.stores.take() {
            Some(stores) => stores,
            None => self.connect().await?,
        };
        if !self.earlier_ended
            && let Some(backend) = stores.control.earlier_backend().await?
        {
            let problem = format!("an earlier statement has not ended: {backend}");
            let error = stores.control.error(problem);
            self.stores = Some(stores);
            return Err(error);
        }
        self.earlier_ended = true;
        Ok(stores)
    }

    async fn connect(&mut self) -> Result<Stores, Error> {
        let control = Store::connect(&self.leader.config).await?;
        control.check_schema().await?;
        self.earlier_ended = false;
        Ok(Stores {
            control,
            fetch: None,
            last_stamp: None,
        })
    }

    /// Closes the connections instead, if new ones could fare better after `error`.
    fn put_back(&mut self, stores: Stores, error: Option<&Error>) {
        let is_suspect =
            |error: &Error| error.kind() != ErrorKind::Kafka && !error.is_server_timeout();
        let broken = stores.control.is_broken() || stores.fetch.iter().any(Store::is_broken);
        if !broken && !error.is_some_and(is_suspect) {
            self.stores = Some(stores);
        }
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
        let (control, me) = (&stores.control, &self.leader.identity);
        let mut result = control.note_problem(me, Some(&error.to_string())).await;
        if give_up && result.is_ok() {
            result = control.release_lease(me).await;
        }
        self.put_back(stores, result.as_ref().err());
        result
    }

    pub(crate) async fn hand_over(&mut self) {
        if self.led == Some(true) {
            let release = async {
                self.take_stores()
                    .await?
                    .control
                    .release_lease(&self.leader.identity)
                    .await
            };
            if !matches!(timeout(STOP_TIMEOUT, release).await, Ok(Ok(()))) {
                tracing::warn!(
                    "cannot hand over the lease, so a standby must wait for it to expire"
                );
            }
        }
        self.leader.health.set_leader(false);
        self.leader.threads.wait_for_all(STOP_TIMEOUT).await;
    }
}
