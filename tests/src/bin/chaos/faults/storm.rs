//! The schedule in which faults overlap.
//!
//! Faults come in lanes that run side by side. Within a lane each fault is repaired before the next
//! begins, which keeps a copy of all data alive. A lane deals its faults like cards: each comes up
//! once before any comes up again.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout};

use super::catalog::{Fault, seconds};
use super::{
    Faults, backlogs, defects, leaders, logs, lone, network, past, pooler, processes, servers,
    topics, waits,
};
use crate::stop::{Stop, go_on_at};

/// A fault that strikes a stalled system finds little to break, so each lane lets it get going.
const WAIT_FOR_FLOW: Duration = Duration::from_secs(5);

pub(super) struct Lane {
    pub(super) deck: Vec<Fault>,
    /// Seconds before each fault.
    pause: Range<u64>,
}

impl Faults<'_> {
    /// The faults that suit this run and that `--faults` allows.
    pub(super) fn lanes(&self) -> Vec<Lane> {
        let scenario = self.system.scenario;
        let (mut brokers, mut topics) = (Vec::new(), topics::faults());
        let mut lone = Vec::new();
        if self.system.brokers >= 3 {
            brokers = [servers::broker_faults(), leaders::reassignments()].concat();
            topics.extend(leaders::moves());
            lone = [lone::faults(), logs::truncations()].concat();
        }
        let lanes = [
            (processes::relay_faults(scenario), 2..7),
            (processes::service_faults(), 3..10),
            ([network::faults(), pooler::faults()].concat(), 3..9),
            (servers::postgres_faults(scenario), 10..35),
            (vec![Fault::LongTransaction], 2..30),
            (brokers, 10..45),
            (topics, 4..12),
            (backlogs::faults(), 15..50),
            (waits::faults(scenario), 90..210),
        ];
        let with_feeds = [
            (lone, 5..30),
            (logs::removals(), 3..15),
            (past::faults(), 3..15),
            (defects::faults(), 5..20),
        ];
        let lanes = lanes
            .into_iter()
            .chain(with_feeds.into_iter().filter(|_| scenario.has_feeds()));
        let lanes = lanes.filter_map(|(mut deck, pause)| {
            deck.retain(|fault| self.chosen.is_empty() || self.chosen.contains(&fault.family()));
            (!deck.is_empty()).then_some(Lane { deck, pause })
        });
        lanes.collect()
    }

    pub(super) async fn storm(&self, mut random: Rng, stop: Stop) -> Result<()> {
        let lanes = self.lanes().into_iter();
        let lanes = lanes.map(|lane| self.run_lane(lane, random.fork(), stop.clone()));
        try_join_all(lanes).await.map(drop)
    }

    async fn run_lane(&self, mut lane: Lane, mut random: Rng, mut stop: Stop) -> Result<()> {
        loop {
            random.shuffle(&mut lane.deck);
            for &fault in &lane.deck {
                let _ = timeout(WAIT_FOR_FLOW, self.workload.flow.next_arrival()).await;
                let pause = seconds(&mut random, lane.pause.clone());
                if !go_on_at(Instant::now() + pause, &mut stop).await {
                    return Ok(());
                }
                self.inject(fault, random.fork(), &stop).await?;
            }
        }
    }
}
