//! Kafka loses records of a feed, mostly while its consumer is behind.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::time::sleep;

use super::Faults;
use super::catalog::{BrokerRole, Fault, Pace, seconds};
use super::servers::find_broker;
use crate::feed::{LONE, Loss, PARTITIONS, PASSING, Reader, Sent};
use crate::stop::{Stop, comes_true};
use crate::switches::Switch;
use crate::topic;
use crate::workload::feeds::Pen;

/// Other lanes may keep the consumer from getting anywhere, so a fault gives up after this long.
const WAIT_LIMIT: Duration = Duration::from_secs(45);
/// More than the consumer's buffer holds.
const BURST: usize = 800;
/// More than a slow consumer handles while a broker restarts.
const LONG_BURST: usize = 3000;

pub(super) fn truncations() -> Vec<Fault> {
    use Pace::*;
    [Slow, Slow, Stopped, Full].map(Fault::Truncate).into()
}

pub(super) fn removals() -> Vec<Fault> {
    let deletions = [Pace::Stopped, Pace::Full].map(Fault::DeleteFeed);
    let others = [Fault::Compact, Fault::Expire, Fault::DeleteParcels];
    deletions.into_iter().chain(others).collect()
}

impl Pace {
    fn switch(self, topic: &str) -> Option<Switch<'_>> {
        match self {
            Self::Full => None,
            Self::Slow => Some(Switch::Slow(topic)),
            Self::Stopped => Some(Switch::Down(topic)),
        }
    }
}

impl Faults<'_> {
    /// Kills the only broker of a partition, and cuts off the end of its file, as a power failure would.
    pub(super) async fn truncate(&self, pace: Pace, random: &mut Rng, stop: &Stop) -> Result<bool> {
        let (system, kafka) = (self.system, &self.system.kafka);
        let Some(mut pen) = self.caught_up(LONE, stop).await? else {
            return Ok(false);
        };
        let _turn = self.turn_with_brokers().await?;
        // With its coordinator, the consumer might lose its assignment and all that it has fetched.
        let coordinator = BrokerRole::GroupCoordinator(Reader::Lone.name());
        let coordinator = find_broker(system, coordinator, random).await;
        let leaders = kafka.leaders(LONE).await.unwrap_or_default();
        let mut homes: Vec<(i32, usize)> = (0..)
            .zip(leaders)
            .filter_map(|(partition, leader)| Some((partition, leader.try_into().ok()?)))
            .collect();
        homes.retain(|&(_, broker)| Some(broker) != coordinator);
        let Some((partition, broker)) = random.choice(homes) else {
            return Ok(false);
        };

        let strike = async {
            let count = if pace == Pace::Slow {
                LONG_BURST
            } else {
                BURST
            };
            let end = pen.send(count, Some(partition), None).await?[count - 1].offset + 1;
            // Nobody can report the loss of records that they have never heard of.
            let is_known = async || Ok(system.known_end(LONE, partition).await? >= end);
            if !comes_true(WAIT_LIMIT, stop, is_known).await {
                return Ok(false);
            }
            let (at, last_number) = (SystemTime::now(), pen.last_number());
            kafka.stop_for_recovery(broker).await?;
            let cut = end - random.i64(1..count as i64 / 5);
            let cut = kafka.cut_log(broker, LONE, partition, cut)?;
            kafka.restart(broker).await?;

            // The log stays short of its old end, or grows past it.
            let count = if random.bool() { 10 } else { count / 4 };
            pen.start_afresh();
            pen.send(count, Some(partition), None).await?;
            let loss = Loss {
                topic: LONE,
                partition,
                cause: "truncated",
                at,
                first_offset: cut.context("the log was shorter than Kafka had said")?,
                last_number,
            };
            self.write(&format!("{loss:?} of a log that ended at {end}"))?;
            (self.workload).testify(|testimony| testimony.losses.push(loss));
            // Time for the consumer to find the broker again.
            sleep(seconds(random, 2..6)).await;
            Ok(true)
        };
        system.switches.during(pace.switch(LONE), strike).await
    }

    /// Stops the consumer until compaction or retention has removed readings that it has yet to fetch.
    pub(super) async fn outrun(&self, topic: &'static str, stop: &Stop) -> Result<bool> {
        let Some(mut pen) = self.workload.pen(topic, stop).await else {
            return Ok(false);
        };
        let strike = async {
            let burst = pen.send(BURST, None, None).await?;
            let last = burst
                .iter()
                .rfind(|sent| !sent.key.starts_with(Sent::OWN_KEY));
            let doomed = last.map(|sent| (sent.partition, sent.offset));
            // Later readings close the segment, and supersede the keys.
            drop(pen);
            let is_gone = async || {
                let records = self.system.kafka.read_committed(topic).await?;
                Ok(!(records.iter())
                    .any(|record| Some((record.partition, record.offset)) == doomed))
            };
            Ok(comes_true(WAIT_LIMIT, stop, is_gone).await)
        };
        (self
            .system
            .switches
            .during(Pace::Stopped.switch(topic), strike))
        .await
    }

    pub(super) async fn delete_feed(
        &self,
        pace: Pace,
        random: &mut Rng,
        stop: &Stop,
    ) -> Result<bool> {
        let system = self.system;
        let Some(mut pen) = self.caught_up(PASSING, stop).await? else {
            return Ok(false);
        };
        let _turn = self.turn_with_brokers().await?;
        let strike = async {
            pen.send(BURST, None, None).await?;
            let losses = (0..PARTITIONS).map(|partition| Loss {
                topic: PASSING,
                partition,
                cause: "recreated",
                at: SystemTime::now(),
                first_offset: 0,
                last_number: pen.last_number(),
            });
            (self.workload).testify(|testimony| testimony.losses.extend(losses));
            topic::delete(&system.kafka, system.brokers, PASSING).await?;
            sleep(seconds(random, 0..4)).await;
            topic::create_special(&system.kafka, PASSING).await?;
            // The new log stays short of the consumer's offset, or may grow past it.
            pen.start_afresh();
            let count = if random.bool() { 10 } else { 2 * BURST };
            pen.send(count, None, None).await.map(|_| true)
        };
        system.switches.during(pace.switch(PASSING), strike).await
    }

    /// Waits until the consumer is at the end of a feed, so that each later gap is about a later loss.
    async fn caught_up(&self, topic: &'static str, stop: &Stop) -> Result<Option<Pen<'_>>> {
        const HANDLED: &str = "select from ledger where topic = $1 and number = any ($2)";
        let Some(mut pen) = self.workload.pen(topic, stop).await else {
            return Ok(None);
        };
        let mut last = pen.send(PARTITIONS as usize, None, None).await?.to_vec();
        last.sort_by_key(|sent| sent.partition);
        let (numbers, ends): (Vec<_>, Vec<_>) = last
            .iter()
            .map(|sent| (sent.number, sent.offset + 1))
            .unzip();
        let is_there = async || {
            let client = self.system.database().connect().await?;
            let handled = client.query(HANDLED, &[&topic, &numbers]).await?;
            Ok(handled.len() >= numbers.len() && self.system.stored_offsets(topic).await? == ends)
        };
        Ok(comes_true(WAIT_LIMIT, stop, is_there).await.then_some(pen))
    }
}
