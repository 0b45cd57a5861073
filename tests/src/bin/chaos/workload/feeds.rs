//! The producers of the feeds, which note where Kafka put each reading.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use oncebox_harness::TIMEOUT;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureRecord};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout};

use super::Workload;
use super::line::Line;
use crate::feed::{self, Defect, PARTITIONS, Reader, Reading, Sent};
use crate::stop::{Stop, comes_true, go_on_at};
use crate::{bank, topic};

const INTERVAL: Duration = Duration::from_secs(1);
const KEYS: i64 = 4;
/// Alarms come out of order by up to this much.
const ALARM_JITTER_MS: i64 = 6000;

/// The sole right to write to a feed. While someone has it, no other reading is on its way.
pub(crate) struct Pen<'a> {
    workload: &'a Workload<'a>,
    topic: &'static str,
    line: MutexGuard<'a, Line>,
}

impl Workload<'_> {
    pub(super) async fn feed(
        &self,
        topic: &'static str,
        mut random: Rng,
        mut stop: Stop,
    ) -> Result<()> {
        let count = if topic == feed::ALARMS { 8 } else { 2 };
        while go_on_at(Instant::now() + INTERVAL, &mut stop).await
            && let Some(mut pen) = self.pen(topic, &stop).await
        {
            let last = pen.send(count, None, None).await?[count - 1].number;
            // If the inbox has forgotten the id, or lost it in a restore, this has a second effect.
            if Reader::of(topic) == Reader::Orders || topic == feed::FLAWED {
                pen.send_again(random.i64(1..=last)).await?;
            }
        }
        Ok(())
    }

    /// Waits for the feed's consumer too, since what Kafka deletes before its first start is no gap.
    /// `None` if the time to stop comes first.
    pub(crate) async fn pen(&self, topic: &'static str, stop: &Stop) -> Option<Pen<'_>> {
        let mut line = self.lines[topic].lock().await;
        let is_read = async || {
            let offsets = self.system.stored_offsets(topic).await?;
            Ok(offsets.len() == PARTITIONS as usize)
        };
        line.is_read = line.is_read || comes_true(Duration::MAX, stop, is_read).await;
        line.is_read.then_some(Pen {
            workload: self,
            topic,
            line,
        })
    }
}

impl Pen<'_> {
    /// Sends new readings, to one partition or to each in turn. The first has the `defect`.
    pub(crate) async fn send(
        &mut self,
        count: usize,
        partition: Option<i32>,
        mut defect: Option<Defect>,
    ) -> Result<&[Sent]> {
        let (first, mut deliveries) = (self.line.sent.len(), Vec::new());
        for number in (self.last_number() + 1..).take(count) {
            let partition = partition.unwrap_or(number as i32 % self.partitions());
            let key = match number / i64::from(PARTITIONS) % KEYS {
                0 if self.topic == feed::COMPACTED => format!("{}{number}", Sent::OWN_KEY),
                key => format!("{partition}-{key}"),
            };
            let sent = Sent {
                topic: self.topic,
                number,
                key,
                partition,
                offset: -1,
                timestamp: self.timestamp()?,
                defect: defect.take(),
            };
            deliveries.push((self.enqueue(&sent)?, sent));
        }
        for (delivery, sent) in deliveries {
            let offset = offset_of(delivery).await?;
            self.line.sent.push(Sent { offset, ..sent });
        }
        let sent = &self.line.sent[first..];
        (self.workload).testify(|testimony| testimony.readings.extend_from_slice(sent));
        Ok(sent)
    }

    pub(crate) fn last_number(&self) -> i64 {
        self.line.sent.len() as i64
    }

    /// Replaces the producer, whose sequence numbers mean nothing once the log has lost records.
    pub(crate) fn start_afresh(&mut self) {
        self.line.producer = None;
    }

    /// Returns its number. A key names its partition, so none moves.
    pub(crate) async fn add_partition(&mut self) -> Result<i32> {
        let (system, added) = (self.workload.system, self.partitions());
        topic::grow(&system.kafka, system.brokers, self.topic, added + 1).await?;
        self.line.added_partitions += 1;
        self.start_afresh();
        Ok(added)
    }

    fn partitions(&self) -> i32 {
        PARTITIONS + self.line.added_partitions
    }

    async fn send_again(&mut self, number: i64) -> Result<()> {
        let copy = Sent {
            timestamp: self.timestamp()?,
            ..self.line.sent[number as usize - 1].clone()
        };
        offset_of(self.enqueue(&copy)?).await.map(drop)
    }

    fn timestamp(&self) -> Result<i64> {
        let now = UNIX_EPOCH.elapsed()?.as_millis() as i64;
        Ok(match self.topic {
            // On a coarse grid, so that some copies lie exactly a window apart.
            feed::ALARMS => (now - fastrand::i64(0..ALARM_JITTER_MS)) / 250 * 250,
            _ => now,
        })
    }

    fn enqueue(&mut self, sent: &Sent) -> Result<DeliveryFuture> {
        let id = match Reader::of(sent.topic) {
            Reader::Orders => sent.number.to_string(),
            _ => format!("{}-{}", sent.topic, sent.number),
        };
        let payload = bank::json(&Reading {
            topic: sent.topic.to_owned(),
            number: sent.number,
            entry: 0,
            defect: sent.defect,
        });
        let record = (FutureRecord::to(sent.topic).partition(sent.partition))
            .key(&sent.key)
            .payload(&payload)
            .timestamp(sent.timestamp)
            .headers(OwnedHeaders::new().insert(Header {
                key: "id",
                value: Some(&id),
            }));
        let producer = self.line.producer(&self.workload.system.kafka)?;
        Ok(producer.send_result(record).map_err(|(error, _)| error)?)
    }
}

async fn offset_of(delivery: DeliveryFuture) -> Result<i64> {
    let delivered = timeout(TIMEOUT, delivery).await;
    let delivered = delivered.context("Kafka has not recovered")??;
    let offset = delivered.map_err(|(error, _)| error)?.offset;
    ensure!(offset >= 0, "Kafka did not say where it put a reading");
    Ok(offset)
}
