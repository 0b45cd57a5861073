//! How an outbox's supervisor behaves in a fleet: it rests while it is idle, and waits for its share.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    rest::{PEEK_INTERVAL, Rest},
    share::{Seat, Shares},
    turn::{Borrower, Turn},
};
use crate::{
    config::Config,
    error::{Error, ErrorKind},
    fault::Fault,
    host::{Connections, Host},
    lead::Leader,
    store::{Chores, Lease},
};

/// This and the outbox's name end the text by which `oncebox status` shows a leader.
pub(super) const AS_OUTBOX: &str = " as the outbox ";

pub(super) struct FleetHost {
    config: Arc<Config>,
    shares: Shares,
    /// The chores run between the other statements, to save a connection.
    chores: Chores,
    kafka_failed: bool,
    /// Its seat for a try after Kafka has failed, until it has recovered.
    retry: Option<Seat>,
    /// Whether its last rest ended for an event or a near timer.
    found_work: bool,
    /// Since when a fleet has led this outbox under another name.
    other_name_since: Option<Instant>,
}

impl FleetHost {
    pub(super) fn new(config: Arc<Config>, shares: Shares) -> Self {
        Self {
            config,
            shares,
            chores: Chores::default(),
            kafka_failed: false,
            retry: None,
            found_work: false,
            other_name_since: None,
        }
    }
}

impl Host for FleetHost {
    type Permit = Seat;

    const STANDBY_INTERVAL: Duration = PEEK_INTERVAL;
    /// There may be thousands of outboxes on the server that is down.
    const LONGEST_WAIT: Duration = Duration::from_secs(20);
    /// Many outboxes stop at once, and may have to take turns at connecting.
    const STOP_TIMEOUT: Duration = Duration::from_secs(3);
    const FAILS_AT_START: bool = false;

    async fn permit(&self) -> Seat {
        self.shares.connections.clone().take().await
    }

    /// Refuses a second entry for one outbox. A renamed entry, or a copy of a database, shows the
    /// other name only until that lease ends.
    fn check_lease(&mut self, lease: &Lease) -> Result<(), Error> {
        let holder = lease.holder.as_ref().filter(|_| !lease.taken);
        let name = holder.and_then(|holder| Some(holder.rsplit_once(AS_OUTBOX)?.1));
        let Some(other) = name.filter(|name| self.config.name.as_deref() != Some(name)) else {
            self.other_name_since = None;
            return Ok(());
        };
        let since = self.other_name_since.get_or_insert_with(Instant::now);
        match since.elapsed() > self.config.lease * 2 {
            true => Err(Error::settings(format!(
                "it leads to the same outbox as the entry {other:?}: remove one of them"
            ))),
            false => Ok(()),
        }
    }

    async fn await_work(
        &mut self,
        leader: &mut Leader,
        connections: Connections<Seat>,
        lease: &mut Lease,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<Option<Connections<Seat>>, Fault> {
        let rest = Rest {
            leader,
            server: &self.shares.connections,
            chores: &mut self.chores,
            retry: &mut self.retry,
            found_work: &mut self.found_work,
        };
        Box::pin(rest.run(connections, lease, stopping)).await
    }

    async fn lead(
        &mut self,
        leader: &mut Leader,
        connections: &mut Connections<Seat>,
        lease: &Lease,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
        let (connections, health) = (&*connections, leader.health().clone());
        let means = async {
            let turn = Turn::wait_for(
                &self.shares,
                connections,
                &health,
                &mut self.chores,
                self.retry.take(),
                self.found_work,
            );
            let borrower = Borrower::new(&connections.control, &self.shares.connections);
            Ok((turn.await, borrower))
        };
        (leader.lead(&connections.control, lease, means, stopping)).await
    }

    fn end_attempt(&mut self, fault: Option<&Fault>) {
        self.retry = None;
        self.kafka_failed =
            matches!(fault, Some(Fault::Failed(error)) if error.kind() == ErrorKind::Kafka);
    }

    /// Closes the connection before a long wait, since other outboxes may need its seat.
    async fn wait(&mut self, time: Duration, connections: &mut Option<Connections<Seat>>) {
        if !time.is_zero() {
            connections.take_if(|open| time > PEEK_INTERVAL * 2 || open.permit.must_make_way());
            sleep(time).await;
        }
        if self.kafka_failed {
            self.retry = self.shares.retries.try_take();
            if self.retry.is_none() {
                *connections = None;
                self.retry = Some(self.shares.retries.clone().take().await);
            }
        }
    }
}
