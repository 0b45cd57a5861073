//! The relay's life: stand by, lead, and start afresh after every fault.

use std::time::Duration;

use oncebox_core::Backoff;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    error::{Error, ErrorKind},
    fault::Fault,
    lead::{Leader, PEEK_INTERVAL, Stores, begin_term, lead, rest},
    store::{Allowed, Lease, Store, Watch},
    telemetry,
};

const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
/// Between tries in an outage. A fleet may have thousands of outboxes on the server that is down.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
const LONGEST_FLEET_WAIT: Duration = Duration::from_secs(20);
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
    /// Until it is `Everything`, an earlier backend may be waiting, and nothing is written.
    allowed: watch::Sender<Allowed>,
    /// Whether the last look at the lease found it ours. Once there has been one, every fault is waited out.
    led: Option<bool>,
    watch: Option<Watch>,
    fencings: Vec<Instant>,
    /// Since when a fleet has led this outbox under another name.
    other_name_since: Option<Instant>,
}

impl Supervisor {
    pub(crate) fn new(leader: Leader) -> Self {
        Self {
            leader,
            stores: None,
            allowed: watch::Sender::new(Allowed::Nothing),
            led: None,
            watch: None,
            fencings: Vec::new(),
            other_name_since: None,
        }
    }

    pub(crate) fn allowed_chores(&self) -> watch::Receiver<Allowed> {
        self.allowed.subscribe()
    }

    /// Runs until `shutdown` completes. Then finishing its batch and handing over the lease each get `limit`.
    pub(crate) async fn run_until(
        &mut self,
        shutdown: impl Future,
        limit: Duration,
    ) -> Result<(), Error> {
        let (stop, stopping) = watch::channel(false);
        let result = {
            // Each is boxed, or the caller's future could nest more deeply than the compiler allows.
            let mut running = Box::pin(self.run(stopping));
            tokio::select! {
                result = &mut running => result,
                _ = shutdown => {
                    stop.send_replace(true);
                    timeout(limit, running).await.unwrap_or(Ok(()))
                }
            }
        };
        Box::pin(self.hand_over(limit)).await;
        result
    }

    async fn run(&mut self, mut stopping: watch::Receiver<bool>) -> Result<(), Error> {
        while !*stopping.borrow() {
            let attempted = self.attempt(&mut stopping).await;
            self.leader.retry = None;
            let kafka_failed =
                matches!(&attempted, Err(Fault::Failed(error)) if error.kind() == ErrorKind::Kafka);
            let wait = match attempted {
                Ok(wait) => wait,
                Err(fault) => self.react(fault).await?,
            };
            if !wait.is_zero() {
                // Nobody could ask a fleet's outbox for its seat during a long wait.
                let is_long = self.is_in_fleet() && wait > PEEK_INTERVAL * 2;
                self.stores
                    .take_if(|stores| is_long || stores.control.must_make_way());
                tokio::select! {
                    () = sleep(wait) => {}
                    _ = stopping.wait_for(|stop| *stop) => {}
                }
            }
            if kafka_failed {
                tokio::select! {
                    () = self.wait_to_retry() => {}
                    _ = stopping.wait_for(|stop| *stop) => {}
                }
            }
        }
        Ok(())
    }

    /// In a fleet, it holds no connection meanwhile.
    async fn wait_to_retry(&mut self) {
        let Some(shares) = &self.leader.shares else {
            return;
        };
        self.leader.retry = shares.retries.try_take();
        if self.leader.retry.is_none() {
            self.stores = None;
            self.leader.retry = Some(shares.retries.clone().take().await);
        }
    }

    fn is_in_fleet(&self) -> bool {
        self.leader.shares.is_some()
    }

    fn standby_interval(&self) -> Duration {
        if self.is_in_fleet() {
            PEEK_INTERVAL
        } else {
            STANDBY_INTERVAL
        }
    }

    /// Leads if the lease can be had. Returns how long to wait before the next attempt.
    async fn attempt(&mut self, stopping: &mut watch::Receiver<bool>) -> Result<Duration, Fault> {
        let mut stores = self.take_stores().await?;
        let result = match self.take_lease(&mut stores).await {
            Ok(Some(mut lease)) => {
                begin_term(&mut self.leader, &mut stores, &lease);
                if self.is_in_fleet() {
                    match Box::pin(rest(&mut self.leader, stores, &mut lease, stopping)).await? {
                        Some(rested) => stores = rested,
                        None => return Ok(Duration::ZERO),
                    }
                }
                let stop = *stopping.borrow();
                match stop {
                    true => Ok(Duration::ZERO),
                    false => lead(&mut self.leader, &mut stores, lease, stopping)
                        .await
                        .map(|()| Duration::ZERO),
                }
            }
            Ok(None) => Ok(self.standby_interval()),
            Err(error) => Err(error.into()),
        };
        let error = match &result {
            Err(Fault::Failed(error)) => Some(error),
            _ => None,
        };
        self.put_back(stores, error);
        result
    }

    /// `None` if another relay leads.
    async fn take_lease(&mut self, stores: &mut Stores) -> Result<Option<Lease>, Error> {
        let lease = stores
            .control
            .take_lease(&self.leader.identity, &mut self.watch)
            .await?;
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
        self.refuse_second_name(&lease)?;
        if lease.taken {
            return Ok(Some(lease));
        }
        (stores.fetch, self.fencings) = (None, Vec::new());
        self.leader.stand_by(lease.problem);
        Ok(None)
    }

    /// A renamed entry, or a copy of a database, shows the other name only until that lease ends.
    fn refuse_second_name(&mut self, lease: &Lease) -> Result<(), Error> {
        let config = &self.leader.config;
        let is_other = |name: &&str| config.fleet.is_some() && config.name.as_deref() != Some(name);
        let Some(other) = lease
            .holders_name()
            .filter(is_other)
            .filter(|_| !lease.taken)
        else {
            self.other_name_since = None;
            return Ok(());
        };
        match self
            .other_name_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            > config.lease * 2
        {
            true => Err(Error::settings(format!(
                "it leads to the same outbox as the entry {other:?}: remove one of them"
            ))),
            false => Ok(()),
        }
    }

    /// Returns how long to wait before recovering.
    async fn react(&mut self, fault: Fault) -> Result<Duration, Error> {
        telemetry::recovery(&self.leader.config, &fault);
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
                    && !self.is_in_fleet()
                    && matches!(error.kind(), ErrorKind::Settings | ErrorKind::Schema) =>
            {
                return Err(error);
            }
            Fault::Failed(error) => return Ok(self.report(&error).await),
        }
        Ok(Duration::ZERO)
    }

    /// A backend outlives its connection while it waits. Writing nothing until it has ended keeps
    /// their number from growing.
    async fn take_stores(&mut self) -> Result<Stores, Error> {
        let stores = match self.stores.take() {
            Some(stores) => stores,
            None => {
                self.allowed.send_replace(Allowed::Nothing);
                self.connect().await.inspect_err(|_| {
                    self.allowed.send_replace(Allowed::Gauges);
                })?
            }
        };
        let must_look = *self.allowed.borrow() != Allowed::Everything;
        if must_look && let Some(backend) = stores.control.earlier_backend().await? {
            // The chores have no connection of their own meanwhile.
            let Leader { chores, health, .. } = &mut self.leader;
            chores.only_measure(&stores.control, health).await;
            let problem = format!("an earlier statement has not ended: {backend}");
            let error = stores.control.error(problem);
            self.put_back(stores, None);
            return Err(error);
        }
        self.allowed.send_replace(Allowed::Everything);
        Ok(stores)
    }

    async fn connect(&mut self) -> Result<Stores, Error> {
        let control =
            Store::connect_sharing(&self.leader.config, self.leader.shares.as_ref()).await?;
        control.check_schema().await?;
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
        let longest = if self.is_in_fleet() {
            LONGEST_FLEET_WAIT
        } else {
            LONGEST_WAIT
        };
        let wait = self.leader.outage.note(error, longest);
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
        wait + self.standby_interval() * 2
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

    async fn hand_over(&mut self, limit: Duration) {
        if self.led == Some(true) {
            let release = async {
                self.take_stores()
                    .await?
                    .control
                    .release_lease(&self.leader.identity)
                    .await
            };
            if !matches!(timeout(limit, release).await, Ok(Ok(()))) {
                tracing::warn!(
                    "cannot hand over the lease, so a standby must wait for it to expire"
                );
            }
        }
        self.leader.health.set_leader(false);
        self.stores = None;
        self.leader.threads.wait_for_all(STOP_TIMEOUT).await;
    }
}
