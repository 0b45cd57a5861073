//! The faults, and the two seeded schedules in which they come: [`storm`] and [`calm`].

mod ambush;
mod backlogs;
mod calm;
mod catalog;
mod defects;
mod inject;
mod leaders;
mod logs;
mod lone;
mod mover;
mod network;
mod past;
mod pooler;
mod processes;
mod servers;
mod state;
mod storm;
mod topics;
mod upgrade;
mod waits;

use std::fs::File;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tokio::sync::RwLock;

pub(crate) use state::{Faults, Recovery};

use crate::family::Family;
use crate::scenario::{Profile, Scenario};
use crate::stop::Stop;
use crate::system::System;
use crate::workload::Workload;
use catalog::{Fault, Harm, PostgresFault, Step};
use mover::Mover;

/// The fault without which a scenario might not show what it must. It comes before all others.
fn opening(scenario: Scenario) -> Option<Fault> {
    match scenario {
        // A relay that lived on would remember that Kafka has the batch, and not send it again.
        Scenario::AtLeastOnce => Some(Fault::Ambush(
            Step::SettleOfPublished,
            Harm::KillAndLoseRequest,
        )),
        Scenario::AsyncFailover => Some(Fault::Postgres(PostgresFault::Failover)),
        Scenario::ExactlyOnce | Scenario::NoInbox => None,
    }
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
            brokers: tokio::sync::Mutex::default(),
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
}
