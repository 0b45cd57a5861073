//! One batch's Kafka transaction, up to the proof that its partitions have learnt of the commit.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{MarkerTopic, ffi::End};
use rdkafka::error::KafkaError;
use uuid::Uuid;

use super::{
    delivery_reports::{Failure, Stored},
    marker,
    memory::Memory,
    producer::{GAP_BETWEEN_TRANSACTIONS, Producer},
};
use crate::{
    doubt::{Part, Start},
    fault::{Fault, step},
    store::Batch,
};

/// Another producer's transaction can stay open for minutes, so it is waited for no longer than this.
const WAIT_FOR_STRANGERS: Duration = Duration::from_millis(10);
const FIRST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it aborts it, unless its commit has been asked for.
pub(super) struct Transaction<'a> {
    producer: &'a Producer,
    marker_topic: &'a MarkerTopic,
    may_abort: bool,
}

impl<'a> Transaction<'a> {
    pub(super) fn begin(
        producer: &'a Producer,
        marker_topic: &'a MarkerTopic,
        last_commit: Option<Instant>,
    ) -> Result<Self, Fault> {
        if let Some(last_commit) = last_commit {
            std::thread::sleep(GAP_BETWEEN_TRANSACTIONS.saturating_sub(last_commit.elapsed()));
        }
        producer.begin()?;
        step("begun");
        producer.send(marker::opening(marker_topic));
        Ok(Self {
            producer,
            marker_topic,
            may_abort: true,
        })
    }

    /// Sends the marker that names these batches, and returns it as a failure unless Kafka confirms it.
    pub(super) fn mark(&self, tokens: &[Uuid], parts: &[Part]) -> Result<Vec<Failure>, Fault> {
        let tokens = marker::encode(tokens);
        self.producer
            .send(marker::marker(self.marker_topic, &tokens, parts));
        let failures = self.producer.flush()?;
        if failures.is_empty() {
            step("marked");
        }
        Ok(failures)
    }

    /// Returns why the transaction had failed.
    pub(super) fn abort(self) -> Option<KafkaError> {
        self.producer.transaction_error()
    }

    /// Says whether the producer may be used again.
    pub(super) fn commit(mut self) -> Result<bool, Fault> {
        self.producer.cluster.cancellation().check()?;
        // A commit that seems to fail may have happened.
        self.may_abort = false;
        let committed = self.producer.commit();
        committed.map_err(|error| self.producer.fault("commit", error))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.may_abort {
            self.producer.abort();
        }
    }
}

/// Whether a committed transaction is decided on a partition, given that partition's stable end.
///
/// That end is where the oldest open transaction begins. If it lies before ours, another producer's
/// hides ours. Then the proof is that the coordinator has finished, and never found the partition
/// without a leader.
pub(super) fn is_decided(start: &Start, stable: End, coordinator_finished: bool) -> bool {
    let is_hidden = stable.offset < start.offset;
    stable.offset > start.offset
        || is_hidden && coordinator_finished && stable.leader_epoch == start.leader_epoch
}

/// Where the events of a batch went, all of which Kafka has acknowledged.
pub(super) fn parts(
    stored: Vec<Stored>,
    producer: &Producer,
    batch: &Batch,
    memory: &Memory,
) -> Result<Vec<Part>, Fault> {
    let mut found = BTreeMap::<_, (i64, Vec<i64>)>::new();
    for stored in stored {
        let (topic, seq) = batch.topic_and_seq(stored.tag);
        let (offset, seqs) =
            (found.entry((topic, stored.partition))).or_insert((i64::MAX, Vec::new()));
        *offset = stored.offset.min(*offset);
        seqs.push(seq);
    }
    let place = |&(topic, partition): &(usize, i32)| (&*batch.topics[topic], partition);
    let is_new = |place: &(&str, i32)| memory.lock().clean_at(*place).is_none();
    let new: Vec<_> = found.keys().map(place).filter(is_new).collect();
    for (place, end) in new.iter().zip(producer.stable_ends(&new)?) {
        if let Some(end) = end {
            memory.lock().note_clean(*place, end.leader_epoch);
        }
    }
    let part = |(key, (offset, mut seqs)): (_, (_, Vec<_>))| {
        let (topic, partition) = place(&key);
        seqs.sort_unstable();
        let start = Start {
            topic: topic.to_owned(),
            partition,
            offset,
            leader_epoch: memory.lock().clean_at((topic, partition)).flatten(),
        };
        Part { start, seqs }
    };
    Ok(found.into_iter().map(part).collect())
}

/// A producer's last commit.
pub(super) struct Commit {
    pub(super) at: Instant,
    /// Whether the producer may be used again.
    pub(super) reusable: bool,
}

impl Commit {
    /// Waits until the transaction is decided wherever it wrote. If not, recovery must take over.
    pub(super) fn confirm(
        &mut self,
        parts: &[Part],
        producer: &Producer,
        marker_topic: &MarkerTopic,
        memory: &Memory,
    ) -> Result<bool, Fault> {
        let mut open: Vec<_> = parts.iter().map(|part| &part.start).collect();
        let (began, mut pause, mut coordinator_finished) = (self.at, FIRST_PAUSE, false);
        std::thread::sleep(GAP_BETWEEN_TRANSACTIONS);
        loop {
            let places: Vec<_> = open.iter().map(|start| start.place()).collect();
            let (mut still_open, mut is_hidden) = (Vec::new(), false);
            for (start, stable) in open.into_iter().zip(producer.stable_ends(&places)?) {
                let Some(stable) = stable else {
                    return Ok(false);
                };
                if !is_decided(start, stable, coordinator_finished) {
                    is_hidden |= stable.offset < start.offset;
                    still_open.push(start);
                } else if stable.leader_epoch != start.leader_epoch {
                    memory.lock().note_clean(start.place(), stable.leader_epoch);
                }
            }
            open = still_open;
            if open.is_empty() || coordinator_finished {
                return Ok(open.is_empty());
            }
            let patience = match is_hidden {
                true => WAIT_FOR_STRANGERS,
                false => producer.config.timeout / 8,
            };
            if began.elapsed() < patience {
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(pause * 2);
            } else if self.reusable && self.await_coordinator(producer, marker_topic)? {
                coordinator_finished = true;
            } else {
                return Ok(false);
            }
        }
    }

    /// A transaction can write only once the last has been finished. This one has no events.
    fn await_coordinator(
        &mut self,
        producer: &Producer,
        marker_topic: &MarkerTopic,
    ) -> Result<bool, Fault> {
        let transaction = Transaction::begin(producer, marker_topic, Some(self.at))?;
        if !producer.flush()?.is_empty() {
            return Ok(false);
        }
        (self.reusable, self.at) = (transaction.commit()?, Instant::now());
        Ok(true)
    }
}
