//! The schedule with one fault at a time, which measures the recovery from each.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fastrand::Rng;
use oncebox_harness::TIMEOUT;
use tokio::time::{Instant, sleep};

use super::catalog::{Fault, Victim};
use super::{Faults, Recovery, leaders};
use crate::healing;
use crate::stop::Stop;

/// A recovery is over once the transfers that were sent for this long after it have arrived in
/// time. That is enough of them to cross every partition.
const CONFIRMATION: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Faults<'_> {
    /// Waits until the start of the processes, which is a disturbance too, is over.
    pub(super) async fn wait_for_calm(&self) -> Result<()> {
        let recovery = self.recovery().await?;
        recovery
            .context("transfers are late with no fault at all: lower --rate or raise --late")?;
        leaders::wait_for_all_replicas(self.system).await
    }

    /// Goes round the kinds, and takes another fault of each kind in each round.
    pub(super) async fn one_at_a_time(&self, mut random: Rng, stop: Stop) -> Result<()> {
        let mut decks = BTreeMap::<_, Vec<_>>::new();
        for fault in self.lanes().into_iter().flat_map(|lane| lane.deck) {
            // The end of a standby would flatter the figures.
            if !matches!(fault, Fault::Process(Victim::AnyRelay, _)) {
                decks.entry(fault.family()).or_default().push(fault);
            }
        }
        let mut decks: Vec<_> = decks.into_values().collect();
        decks.iter_mut().for_each(|deck| random.shuffle(deck));
        random.shuffle(&mut decks);

        let rounds = (0..).map(|round| decks.iter().map(move |deck| deck[round % deck.len()]));
        for fault in rounds.flatten() {
            if *stop.borrow() {
                break;
            }
            self.workload.flow.take_slowest();
            let began = Instant::now();
            if !self.inject(fault, random.fork(), &stop).await? {
                continue;
            }
            let (lasted, took) = (began.elapsed(), self.recovery().await?);
            let recovery = Recovery {
                family: fault.family(),
                lasted,
                slowest_transfer: self.workload.flow.take_slowest(),
                took,
            };
            self.note(fault, &format!("{recovery:.1?}"))?;
            self.recoveries.lock().unwrap().push(recovery);
            if took.is_none() {
                break;
            }
            leaders::wait_for_all_replicas(self.system).await?;
        }
        Ok(())
    }

    /// How long it is from now until the relay has dealt with all that is staged, and no transfer
    /// is late any more.
    async fn recovery(&self) -> Result<Option<Duration>> {
        let (repaired, staged_until) = (Instant::now(), SystemTime::now());
        let client = self.system.database().connect().await?;
        let (mut recovered, mut has_backlog) = (repaired, true);
        while repaired.elapsed() < TIMEOUT {
            sleep(POLL_INTERVAL).await;
            has_backlog = has_backlog && healing::events_left(&client, staged_until).await? > 0;
            if has_backlog {
                recovered = Instant::now();
            }
            let flow = &self.workload.flow;
            let complete_until = flow.complete_until();
            recovered = recovered.max(flow.last_late().unwrap_or(repaired));
            if complete_until > recovered + CONFIRMATION {
                return Ok(Some(recovered - repaired));
            }
        }
        Ok(None)
    }
}
