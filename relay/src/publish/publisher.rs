//! Publishes batches, one after another, until the first that does not go cleanly.

use std::{collections::HashSet, time::Instant};

use oncebox_connect::kafka::MarkerTopic;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{
    delivery_reports::Failure,
    diagnose::{FailedBatch, diagnose},
    hanging::{self, Verdict},
    memory::Memory,
    producer::Producer,
    records::{check_batch, record, restamp},
    topics::Topics,
    transaction::{self, Commit, Transaction},
};
use crate::{
    doubt::Doubt,
    fault::{Fault, step},
    refusal::HeldTopic,
    store::Batch,
    telemetry,
};

pub(crate) struct Publisher {
    producer: Producer,
    /// `None` for at-least-once delivery.
    marker_topic: Option<MarkerTopic>,
    topics: Topics,
    memory: Memory,
    last_commit: Option<Instant>,
    /// After an error, an abort or a slow commit, a request may still be on its way.
    spent: bool,
    /// Dropping a producer takes a while, so those that sent events one by one stay until the next
    /// term is under way.
    extra_producers: Vec<Producer>,
}

impl Publisher {
    pub(crate) fn new(
        producer: Producer,
        marker_topic: Option<MarkerTopic>,
        memory: Memory,
    ) -> Self {
        Self {
            producer,
            marker_topic,
            topics: Topics::default(),
            memory,
            last_commit: None,
            spent: false,
            extra_producers: Vec::new(),
        }
    }

    /// Check the topics, send, await, mark, commit, confirm. At-least-once delivery has no
    /// transaction, so it leaves out the last three.
    ///
    /// `Ok` means that readers get the whole batch, and a refusal that no marker names it. After any
    /// other error, only recovery can tell.
    pub(crate) fn publish(&mut self, batch: &mut Batch) -> Result<(), Fault> {
        if std::mem::replace(&mut self.spent, true) {
            return Err(Fault::ProducerSpent);
        }
        let (producer, memory) = (&self.producer, &self.memory);
        let marker_topic = self.marker_topic.as_ref();
        check_batch(batch, producer, &mut self.topics)?;
        let untried_gaps = restamp(batch, producer, memory);

        let transaction = marker_topic
            .map(|topic| Transaction::begin(producer, topic, self.last_commit))
            .transpose()?;
        let mut failures = send_and_await(producer, batch, transaction.is_some())?;
        let (stored, mut parts) = (producer.take_stored(), Vec::new());
        // The marker goes last, so that a stray commit can duplicate events but never lose them.
        if let Some(transaction) = &transaction
            && failures.is_empty()
        {
            parts = transaction::parts(stored, producer, batch, memory)?;
            failures = transaction.mark(&batch.marker, &parts)?;
        }
        if !failures.is_empty() {
            let transaction_error = transaction.and_then(Transaction::abort);
            let failed = FailedBatch {
                batch,
                failures,
                transaction_error,
                untried_gaps,
            };
            let extra_producers = &mut self.extra_producers;
            return Err(diagnose(
                failed,
                producer,
                marker_topic,
                memory,
                extra_producers,
            ));
        }
        let reusable = transaction.map_or(Ok(true), Transaction::commit)?;
        let mut commit = Commit {
            at: Instant::now(),
            reusable,
        };
        step("committed");
        memory.lock().note_marker_fitted(batch.len());
        let (events, bytes) = (batch.len() as u64, batch.size() as u64);
        telemetry::published(&producer.config, events, bytes, batch.age());

        // Until it is decided, the next transaction's abort could take this one with it.
        if let Some(marker_topic) = marker_topic {
            let confirmed = commit.confirm(&parts, producer, marker_topic, memory);
            if !matches!(confirmed, Ok(true)) {
                memory.lock().committed = batch.marker.last().map(|token| (*token, parts));
                return Err(confirmed.err().unwrap_or(Fault::ProducerSpent));
            }
            step("decided");
        }
        (self.spent, self.last_commit) = (!commit.reusable, Some(commit.at));
        Ok(())
    }

    /// Gives a verdict on each doubt.
    pub(crate) fn judge(&self, doubts: &[Doubt]) -> Result<Vec<Verdict>, Fault> {
        hanging::judge(&self.producer, &self.memory, doubts)
    }

    pub(crate) fn throttling(&self) -> Option<String> {
        self.producer.throttling()
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.spent
    }

    /// Those of these held topics that now look usable, up to `most`. If one of the `doubts` can be
    /// resolved, it asks for a recovery instead.
    pub(crate) fn usable_topics(
        &mut self,
        mut held: Vec<String>,
        doubts: &[Doubt],
        most: usize,
    ) -> Result<Vec<String>, Fault> {
        let due = held.len();
        let in_doubt: HashSet<_> = doubts.iter().map(Doubt::topic).collect();
        held.retain(|topic| !in_doubt.contains(&**topic));
        let is_known = |verdict: &Verdict| !matches!(verdict, Verdict::Unknown(_));
        if held.len() < due && self.judge(doubts)?.iter().any(is_known) {
            self.spent = true;
            return Err(Fault::ProducerSpent);
        }
        self.topics.usable(&self.producer, &held, most)
    }

    /// Those of these topics that cannot be used.
    pub(crate) fn unusable_topics(&mut self, topics: &[String]) -> Result<Vec<HeldTopic>, Fault> {
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        self.topics.unusable(&self.producer, &names)
    }
}

/// Sends the events, waits for Kafka's answers, and returns all that it did not confirm. After the
/// first failure, no more are sent.
fn send_and_await(
    producer: &Producer,
    batch: &Batch,
    in_transaction: bool,
) -> Result<Vec<Failure>, Fault> {
    let waves = match in_transaction {
        true => [(0..batch.len()).collect(), Vec::new()],
        false => two_waves(batch),
    };
    let mut failures = Vec::new();
    for wave in waves.iter().filter(|wave| !wave.is_empty()) {
        let mut unsent = wave.iter();
        if failures.is_empty() {
            let _ = unsent.all(|&index| producer.send(record(index, &batch.event(index))));
            step("sent");
            failures = producer.flush()?;
            if failures.is_empty() {
                step("acknowledged");
            }
        }
        failures.extend(unsent.map(|&index| Failure::unsent(index, Code::PurgeQueue)));
    }
    Ok(failures)
}

/// Without a transaction, each key's first event goes ahead of the rest.
///
/// A broker refuses records that follow a refused one only if it already knows the producer on that
/// partition. The first wave sees to that, and has no two events that could swap.
fn two_waves(batch: &Batch) -> [Vec<usize>; 2] {
    let (mut by_key, mut named) = (HashSet::new(), HashSet::new());
    let mut named_partitions = HashSet::new();
    let (first, rest) = (0..batch.len()).partition(|&index| {
        let event = batch.event(index);
        let key = (event.topic, event.key);
        // A named partition may be the very one that the key leads to.
        match event.partition {
            _ if event.key.is_none() => true,
            None => by_key.insert(key) && !named.contains(&key),
            Some(partition) => {
                named.insert(key);
                named_partitions.insert((key, partition)) && !by_key.contains(&key)
            }
        }
    });
    [first, rest]
}
