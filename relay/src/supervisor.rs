//! The relay's life: stand by, lead, and start afresh after every fault.

use std::{sync::Arc, time::Duration};

use oncebox_core::Backoff;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{
    config::Config,
    error::{Error, ErrorKind},
    fault::Fault,
    health::Health,
    host::{Connections, Host},
    lead::Leader,
    store::{Allowed, Chores, Lease, Store, Watch},
    telemetry,
};

/// For the threads of the last producers to end.
const THREADS_TIMEOUT: Duration = Duration::from_secs(1);

/// Being fenced this often, with no other leader in between, means a rival outside our database.
const RIVAL_FENCINGS: usize = 3;
const RIVAL_WINDOW: Duration = Duration::from_secs(60);
const RIVAL_WAIT: Duration = Duration::from_secs(10);
const RIVAL: &str = "fenced again and again: another outbox, perhaps a copy of this database, publishes under the \
                     same name, so events can be duplicated. Stop its relay, or give it another --name";

pub(crate) struct Supervisor<H: Host> {
    host: H,
    leader: Leader,
    /// Taken out while in use, so that connections with an abandoned statement are dropped.
    connections: Option<Connections<H::Permit>>,
    /// Until it is `Everything`, an earlier backend may be waiting, and nothing is written.
    allowed: watch::Sender<Allowed>,
    /// Whether the last look at the lease found it ours. Once there has been one, every fault is waited out.
    led: Option<bool>,
    watch: Option<Watch>,
    fencings: Vec<Instant>,
    /// Updates the gauges while it waits for an earlier backend.
    chores: Chores,
}

impl<H: Host> Supervisor<H> {
    pub(crate) fn new(config: Arc<Config>, health: Health, host: H) -> Self {
        Self {
            host,
            leader: Leader::new(config, health),
            connections: None,
            allowed: watch::Sender::new(Allowed::Nothing),
            led: None,
            watch: None,
            fencings: Vec::new(),
            chores: Chores::default(),
        }
    }

    pub(crate) fn allowed_chores(&self) -> watch::Receiver<Allowed> {
        self.allowed.subscribe()
    }

    /// Runs until `shutdown` completes. Then it finishes its batch and hands over the lease.
    pub(crate) async fn run_until(&mut self, shutdown: impl Future) -> Result<(), Error> {
        let (stop, stopping) = watch::channel(false);
        let result = {
            // Each is boxed, or the caller's future could nest more deeply than the compiler allows.
            let mut running = Box::pin(self.run(stopping));
            tokio::select! {
                result = &mut running => result,
                _ = shutdown => {
                    stop.send_replace(true);
                    timeout(H::STOP_TIMEOUT, running).await.unwrap_or(Ok(()))
                }
            }
        };
        Box::pin(self.hand_over()).await;
        result
    }

    async fn run(&mut self, mut stopping: watch::Receiver<bool>) -> Result<(), Error> {
        while !*stopping.borrow() {
            let attempted = self.attempt(&mut stopping).await;
            self.host.end_attempt(attempted.as_ref().err());
            let wait = match attempted {
                Ok(wait) => wait,
                Err(fault) => self.react(fault).await?,
            };
            tokio::select! {
                () = self.host.wait(wait, &mut self.connections) => {}
                _ = stopping.wait_for(|stop| *stop) => {}
            }
        }
        Ok(())
    }

    /// Leads if the lease can be had. Returns how long to wait before the next attempt.
    async fn attempt(&mut self, stopping: &mut watch::Receiver<bool>) -> Result<Duration, Fault> {
        let mut connections = self.take_connections().await?;
        let result = match self.take_lease(&mut connections).await {
            Ok(Some(mut lease)) => {
                let (host, leader) = (&mut self.host, &mut self.leader);
                leader.begin_term(&lease);
                match host
                    .await_work(leader, connections, &mut lease, stopping)
                    .await?
                {
                    Some(kept) => connections = kept,
                    None => return Ok(Duration::ZERO),
                }
                let stop = *stopping.borrow();
                match stop {
                    true => Ok(()),
                    false => Box::pin(host.lead(leader, &mut connections, &lease, stopping)).await,
                }
                .map(|()| Duration::ZERO)
            }
            Ok(None) => Ok(H::STANDBY_INTERVAL),
            Err(error) => Err(error.into()),
        };
        let error = match &result {
            Err(Fault::Failed(error)) => Some(error),
            _ => None,
        };
        self.put_back(connections, error);
        result
    }

    /// `None` if another relay leads.
    async fn take_lease(
        &mut self,
        connections: &mut Connections<H::Permit>,
    ) -> Result<Option<Lease>, Error> {
        let lease = connections
            .control
            .take_lease(&self.leader.standing.identity, &mut self.watch)
            .await?;
        self.leader.health().set_leader(lease.taken);
        if self.led.replace(lease.taken) != Some(lease.taken) {
            match lease.taken {
                true => tracing::info!("leading"),
                false => tracing::info!("standing by"),
            }
        }
        self.host.check_lease(&lease)?;
        if lease.taken {
            return Ok(Some(lease));
        }
        (connections.fetch, self.fencings) = (None, Vec::new());
        self.leader.stand_by(lease.problem);
        Ok(None)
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
                    self.leader.health().raise_alarm(RIVAL, RIVAL_WINDOW);
                    self.report(&Error::kafka(RIVAL)).await;
                    return Ok(Backoff::new(RIVAL_WAIT, RIVAL_WAIT).after(1));
                }
            }
            Fault::Failed(error)
                if self.led.is_none()
                    && H::FAILS_AT_START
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
    async fn take_connections(&mut self) -> Result<Connections<H::Permit>, Error> {
        let connections = match self.connections.take() {
            Some(connections) => connections,
            None => {
                self.allowed.send_replace(Allowed::Nothing);
                self.connect().await.inspect_err(|_| {
                    self.allowed.send_replace(Allowed::Gauges);
                })?
            }
        };
        let must_look = *self.allowed.borrow() != Allowed::Everything;
        if must_look && let Some(backend) = connections.control.earlier_backend().await? {
            // The chores have no connection of their own meanwhile.
            (self
                .chores
                .only_measure(&connections.control, self.leader.health()))
            .await;
            let problem = format!("an earlier statement has not ended: {backend}");
            let error = connections.control.error(problem);
            self.put_back(connections, None);
            return Err(error);
        }
        self.allowed.send_replace(Allowed::Everything);
        Ok(connections)
    }

    async fn connect(&mut self) -> Result<Connections<H::Permit>, Error> {
        self.leader.forget_stamp();
        let connections = Connections::open(&self.leader.config, self.host.permit().await).await?;
        connections.control.check_schema().await?;
        Ok(connections)
    }

    /// Closes the connections instead, if new ones could fare better after `error`.
    fn put_back(&mut self, connections: Connections<H::Permit>, error: Option<&Error>) {
        let is_suspect =
            |error: &Error| error.kind() != ErrorKind::Kafka && !error.is_server_timeout();
        let broken =
            connections.control.is_broken() || connections.fetch.iter().any(Store::is_broken);
        if !broken && !error.is_some_and(is_suspect) {
            self.connections = Some(connections);
        }
    }

    /// Returns how long to wait.
    async fn report(&mut self, error: &Error) -> Duration {
        let wait = self.leader.standing.note_failure(error, H::LONGEST_WAIT);
        // A standby may have a better path to whatever is failing.
        let give_up = self.leader.health().is_leader()
            && self.leader.standing.failing_for() >= self.leader.config.lease;
        if give_up || self.connections.is_some() {
            // If this fails too, the lease runs out by itself.
            let _ = self.tell_others(error, give_up).await;
        }
        if !give_up {
            return wait;
        }
        self.leader.health().set_leader(false);
        wait + H::STANDBY_INTERVAL * 2
    }

    async fn tell_others(&mut self, error: &Error, give_up: bool) -> Result<(), Error> {
        let connections = self.take_connections().await?;
        let (control, me) = (&connections.control, &self.leader.standing.identity);
        let mut result = control.note_problem(me, Some(&error.to_string())).await;
        if give_up && result.is_ok() {
            result = control.release_lease(me).await;
        }
        self.put_back(connections, result.as_ref().err());
        result
    }

    async fn hand_over(&mut self) {
        if self.led == Some(true) {
            let release = async {
                self.take_connections()
                    .await?
                    .control
                    .release_lease(&self.leader.standing.identity)
                    .await
            };
            if !matches!(timeout(H::STOP_TIMEOUT, release).await, Ok(Ok(()))) {
                tracing::warn!(
                    "cannot hand over the lease, so a standby must wait for it to expire"
                );
            }
        }
        self.leader.health().set_leader(false);
        self.connections = None;
        self.leader.await_producers(THREADS_TIMEOUT).await;
    }
}
