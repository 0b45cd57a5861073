//! The faults, and the two seeded schedules in which they come: [`storm`] and [`calm`].

mod ambush;
mod backlogs;
mod calm;
mod catalog;
mod leaders;
mod network;
mod pooler;
mod processes;
mod servers;
mod storm;
mod topics;
mod waits;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tokio::sync::RwLock;
use tokio::time::Instant;

pub(crate) use calm::Recovery;
pub(crate) use catalog::Family;

use crate::scenario::{Profile, Scenario};
use crate::system::System;
use crate::workload::{Stop, Workload, go_on_at};
use ambush::{Harm, Step};
use catalog::Fault;
use leaders::Mover;
use servers::PostgresFault;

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
    /// Empty for all kinds.
    chosen: &'a [Family],
    mover: Mover,
    /// A fault that counts backends holds this alone, and those that would spoil the count share it.
    census: RwLock<()>,
    journal: File,
    counts: Mutex<BTreeMap<Family, usize>>,
    recoveries: Mutex<Vec<Recovery>>,
}

impl<'a> Faults<'a> {
    pub(crate) fn new(
        system: &'a System,
        workload: &'a Workload<'a>,
        chosen: &'a [Family],
        journal: File,
    ) -> Result<Self> {
        let faults = Self {
            system,
            workload,
            chosen,
            mover: Mover::default(),
            census: RwLock::default(),
            journal,
            counts: Mutex::default(),
            recoveries: Mutex::default(),
        };
        ensure!(
            !faults.lanes().is_empty(),
            "none of the kinds in --faults can strike here: choose others, or change --brokers or --scenario"
        );
        Ok(faults)
    }

    /// How many of each kind have struck.
    pub(crate) fn counts(&self) -> BTreeMap<Family, usize> {
        self.counts.lock().unwrap().clone()
    }

    /// Empty in a storm.
    pub(crate) fn recoveries(&self) -> Vec<Recovery> {
        self.recoveries.lock().unwrap().clone()
    }

    /// What must happen before the clock starts.
    pub(crate) async fn open(&self, random: &mut Rng, stop: &Stop) -> Result<()> {
        if self.system.profile == Profile::Calm {
            self.wait_for_calm().await?;
        }
        if let Some(fault) = opening(self.system.scenario) {
            while !self.inject(fault, random.fork(), stop).await? {}
        }
        Ok(())
    }

    /// Injects faults until it is time to stop, and returns once the last is repaired.
    pub(crate) async fn run(&self, random: Rng, stop: Stop) -> Result<()> {
        match self.system.profile {
            Profile::Storm => self.storm(random, stop).await,
            Profile::Calm => self.one_at_a_time(random, stop).await,
        }
    }

    /// Causes and repairs one fault. False, and not counted, if it found nothing to strike.
    async fn inject(&self, fault: Fault, mut random: Rng, stop: &Stop) -> Result<bool> {
        let (_alone, _beside_others);
        if matches!(fault, Fault::Wait(_)) {
            _alone = self.census.write().await;
        } else if fault.disturbs_a_census() {
            _beside_others = self.census.read().await;
        }
        if *stop.borrow() {
            return Ok(false);
        }
        self.note(fault, "begins")?;
        let struck = self.strike(fault, &mut random, stop.clone()).await;
        let struck = struck.with_context(|| format!("during the fault {fault:?}"))?;
        self.note(fault, if struck { "ends" } else { "missed" })?;
        if struck {
            let mut counts = self.counts.lock().unwrap();
            *counts.entry(fault.family()).or_default() += 1;
        }
        Ok(struck)
    }

    async fn strike(&self, fault: Fault, random: &mut Rng, stop: Stop) -> Result<bool> {
        let system = self.system;
        match fault {
            Fault::Process(victim, blow) => processes::strike(system, victim, blow, random).await,
            Fault::Ambush(step, harm) => ambush::lay(system, step, harm, random).await,
            Fault::Rebalance => processes::rebalance(system, random).await,
            Fault::Network(link, trouble) => network::disturb(system, link, trouble, random).await,
            Fault::Pooler(fault) => pooler::disturb(system, fault, random).await,
            Fault::Postgres(fault) => servers::break_postgres(system, fault, random).await,
            Fault::Wait(obstacle) => self.keep_waiting(obstacle, stop).await,
            Fault::KillBroker(role) => servers::kill_broker(system, role, random).await,
            Fault::FreezeBroker(role) => servers::freeze_broker(system, role, random).await,
            Fault::MoveLeaders(partitions) => self.move_leaders(partitions, random).await,
            Fault::Reassign(partitions) => self.reassign(partitions).await,
            Fault::NewTopic(creation) => self.new_topic(creation, random).await,
            Fault::RefuseProduce(request) => self.refuse_produce(request, random).await,
            Fault::Flood(flaw) => self.flood(flaw, random).await,
            Fault::Analyze(moment) => Ok(self.analyze(moment, random).await),
            Fault::LongTransaction => Ok(self.long_transaction(random, stop).await),
        }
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
