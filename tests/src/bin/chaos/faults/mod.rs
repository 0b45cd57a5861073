//! The faults, and their seeded schedule.
//!
//! Faults come in lanes that run side by side, so that they overlap. Within a lane each fault is
//! repaired before the next begins, which keeps a copy of all data alive. A lane deals its faults
//! like cards: each comes up once before any comes up again.

mod ambush;
mod network;
mod processes;
mod servers;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::scenario::Scenario;
use crate::system::System;
use crate::workload::{Stop, Workload, go_on_at};
use ambush::{Harm, Step};
use network::{Link, Trouble};
use processes::{Blow, Victim};
use servers::{BrokerRole, PostgresFault};

/// A fault that strikes a stalled system finds little to break, so each lane lets it get going.
const WAIT_FOR_FLOW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Process(Victim, Blow),
    Ambush(Step, Harm),
    Rebalance,
    Network(Link, Trouble),
    Postgres(PostgresFault),
    KillBroker(BrokerRole),
    FreezeBroker(BrokerRole),
    LongTransaction,
}

impl Fault {
    /// Its row in the report.
    fn group(self) -> &'static str {
        match self {
            Self::Process(_, Blow::Kill) | Self::Ambush(_, Harm::Kill) => "relay or service killed",
            Self::Process(_, Blow::Freeze) | Self::Ambush(_, Harm::Freeze) => {
                "relay or service frozen"
            }
            Self::Process(_, Blow::Terminate) => "relay or service restarted",
            Self::Ambush(..) => "commit or its reply lost or delayed",
            Self::Rebalance => "consumer joined and left",
            Self::Network(..) => "connections cut, refused, delayed or swallowed",
            Self::Postgres(PostgresFault::Failover) => "Postgres failover",
            Self::Postgres(_) => "Postgres crashed or frozen",
            Self::KillBroker(_) | Self::FreezeBroker(_) => "broker or coordinator killed or frozen",
            Self::LongTransaction => "long open transaction",
        }
    }
}

struct Lane {
    deck: Vec<Fault>,
    /// Seconds of calm before each fault.
    calm: Range<u64>,
}

fn lanes(system: &System) -> Vec<Lane> {
    let lane = |deck, calm| Lane { deck, calm };
    let mut lanes = vec![
        lane(processes::relay_faults(system.scenario), 2..7),
        lane(processes::service_faults(), 3..10),
        lane(network::faults(), 3..9),
        lane(servers::postgres_faults(system.scenario), 10..35),
        lane(vec![Fault::LongTransaction], 2..30),
    ];
    if system.brokers >= 3 {
        lanes.push(lane(servers::broker_faults(), 10..45));
    }
    lanes
}

/// The fault without which a scenario might not show what it must. It comes before all others.
fn opening(scenario: Scenario) -> Option<Fault> {
    match scenario {
        Scenario::AtLeastOnce => Some(Fault::Ambush(Step::SettleOfPublished, Harm::LoseRequest)),
        Scenario::AsyncFailover => Some(Fault::Postgres(PostgresFault::Failover)),
        Scenario::ExactlyOnce | Scenario::NoInbox => None,
    }
}

pub(crate) struct Faults<'a> {
    system: &'a System,
    workload: &'a Workload<'a>,
    flow: &'a Notify,
    journal: File,
    counts: Mutex<BTreeMap<&'static str, usize>>,
}

impl<'a> Faults<'a> {
    pub(crate) fn new(
        system: &'a System,
        workload: &'a Workload<'a>,
        flow: &'a Notify,
        journal: File,
    ) -> Self {
        Self {
            system,
            workload,
            flow,
            journal,
            counts: Mutex::default(),
        }
    }

    /// How many of each group have struck.
    pub(crate) fn counts(&self) -> BTreeMap<&'static str, usize> {
        self.counts.lock().unwrap().clone()
    }

    pub(crate) async fn open(&self, random: &mut Rng, stop: &Stop) -> Result<()> {
        if let Some(fault) = opening(self.system.scenario) {
            while !self.inject(fault, random.fork(), stop).await? {}
        }
        Ok(())
    }

    /// Injects faults until it is time to stop, and returns once the last is repaired.
    pub(crate) async fn run(&self, mut random: Rng, stop: Stop) -> Result<()> {
        let lanes = lanes(self.system).into_iter();
        let lanes = lanes.map(|lane| self.run_lane(lane, random.fork(), stop.clone()));
        try_join_all(lanes).await.map(drop)
    }

    async fn run_lane(&self, mut lane: Lane, mut random: Rng, mut stop: Stop) -> Result<()> {
        loop {
            random.shuffle(&mut lane.deck);
            for &fault in &lane.deck {
                let _ = timeout(WAIT_FOR_FLOW, self.flow.notified()).await;
                let calm = seconds(&mut random, lane.calm.clone());
                if !go_on_at(Instant::now() + calm, &mut stop).await {
                    return Ok(());
                }
                self.inject(fault, random.fork(), &stop).await?;
            }
        }
    }

    /// Causes and repairs one fault. False, and not counted, if it found nothing to strike.
    async fn inject(&self, fault: Fault, mut random: Rng, stop: &Stop) -> Result<bool> {
        let (system, random) = (self.system, &mut random);
        self.note(fault, "begins")?;
        let struck = match fault {
            Fault::Process(victim, blow) => processes::strike(system, victim, blow, random).await,
            Fault::Ambush(step, harm) => ambush::lay(system, step, harm, random).await,
            Fault::Rebalance => processes::rebalance(system, random).await,
            Fault::Network(link, trouble) => network::disturb(system, link, trouble, random).await,
            Fault::Postgres(fault) => servers::break_postgres(system, fault, random).await,
            Fault::KillBroker(role) => servers::kill_broker(system, role, random).await,
            Fault::FreezeBroker(role) => servers::freeze_broker(system, role, random).await,
            Fault::LongTransaction => Ok(self.long_transaction(random, stop.clone()).await),
        };
        let struck = struck.with_context(|| format!("during the fault {fault:?}"))?;
        self.note(fault, if struck { "ends" } else { "missed" })?;
        if struck {
            *self
                .counts
                .lock()
                .unwrap()
                .entry(fault.group())
                .or_default() += 1;
        }
        Ok(struck)
    }

    async fn long_transaction(&self, random: &mut Rng, mut stop: Stop) -> bool {
        let (length, mut opened) = (seconds(random, 10..70), false);
        let pause = async {
            opened = true;
            go_on_at(Instant::now() + length, &mut stop).await
        };
        // Another lane may crash the server under it.
        let _ = self.workload.long_transaction(random, pause).await;
        opened
    }

    fn note(&self, fault: Fault, what: &str) -> Result<()> {
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        Ok(writeln!(&self.journal, "{now} {fault:?} {what}")?)
    }
}

fn seconds(random: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(random.u64(range.start * 1000..range.end * 1000))
}
