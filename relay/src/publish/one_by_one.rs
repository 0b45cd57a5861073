//! Finds out which events Kafka refuses, whatever its reason, by sending each alone.
//!
//! With exactly-once delivery, this happens in transactions that are all aborted. So a producer may go on after
//! an abort here: it never asks for a commit, which is all that could make a stray request harmful.

use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::{
    delivery_reports::Failure,
    findings::Findings,
    hanging::{Verdict, judge},
    memory::Memory,
    producer::{GAP_BETWEEN_TRANSACTIONS, Producer},
    producer_settings::Packing,
    records::record,
};
use crate::{doubt::Doubt, fault::Fault, store::Batch};

/// A refusal ends its transaction, so only the requests already on their way get an answer: five
/// for each broker.
const FEWEST_AT_ONCE: usize = 15;
const MOST_AT_ONCE: usize = 500;
/// Rounds in a row that may teach nothing. The first can meet the gap that a refusal has left in a
/// partition's sequence numbers.
const MOST_BLANK_ROUNDS: u32 = 3;

pub(super) struct OneByOne<'a> {
    /// Lends its settings.
    model: &'a Producer,
    transactional_id: Option<&'a str>,
    memory: &'a Memory,
    /// All that were made. The last is the current one, if it is `ready`.
    producers: &'a mut Vec<Producer>,
    ready: bool,
}

impl<'a> OneByOne<'a> {
    pub(super) fn new(
        model: &'a Producer,
        transactional_id: Option<&'a str>,
        memory: &'a Memory,
        producers: &'a mut Vec<Producer>,
    ) -> Self {
        Self {
            model,
            transactional_id,
            memory,
            producers,
            ready: false,
        }
    }

    /// Stops after `time` if it has found anything. What is left is refused again, and is tried then.
    pub(super) fn run(
        mut self,
        batch: &Batch,
        findings: &mut Findings<'_>,
        time: Duration,
    ) -> Result<(), Fault> {
        let result = self.try_events(batch, findings, time);
        if let (true, Some(_), Some(producer)) =
            (self.ready, self.transactional_id, self.producers.last())
        {
            producer.abort();
        }
        result
    }

    fn try_events(
        &mut self,
        batch: &Batch,
        findings: &mut Findings<'_>,
        time: Duration,
    ) -> Result<(), Fault> {
        let (mut at_once, mut blank_rounds) = (FEWEST_AT_ONCE, 0);
        let mut started = None;
        loop {
            let events = findings.next_to_try(at_once);
            if events.is_empty() {
                return Ok(());
            }
            let failures = self.send_alone(batch, &events)?;
            let learned = findings.note_round(&events, &failures);
            let is_forbidden = |failure: &Failure| failure.code == Code::TopicAuthorizationFailed;
            at_once = if !learned || failures.iter().any(is_forbidden) {
                1
            } else if !failures.is_empty() {
                FEWEST_AT_ONCE
            } else if at_once == MOST_AT_ONCE && findings.expect_more() {
                // So many in a row are fine that the rest can go the usual way.
                return Ok(());
            } else {
                (at_once * 4).min(MOST_AT_ONCE)
            };
            blank_rounds = if learned { 0 } else { blank_rounds + 1 };
            let over = started.get_or_insert_with(Instant::now).elapsed() > time;
            if blank_rounds == MOST_BLANK_ROUNDS || over && findings.show_a_way_on() {
                return Ok(());
            }
        }
    }

    fn send_alone(&mut self, batch: &Batch, events: &[usize]) -> Result<Vec<Failure>, Fault> {
        let transactional = self.transactional_id.is_some();
        let producer = self.producer(batch)?;
        for &index in events {
            producer.send(record(index, &batch.event(index)));
        }
        let mut failures = producer.flush()?;
        if failures.iter().any(|f| f.code == Code::MessageTimedOut) {
            return Err(producer.fault("try refused events", "no answer"));
        }
        if transactional && !failures.is_empty() {
            let reason = producer.transaction_error();
            let code = reason.as_ref().and_then(KafkaError::rdkafka_error_code);
            // A forbidden topic fails the transaction without being named, unless it was alone.
            if let ([failure], [_], Some(code @ Code::TopicAuthorizationFailed)) =
                (&mut failures[..], events, code)
            {
                failure.code = code;
            }
            let aborted = producer.abort();
            std::thread::sleep(GAP_BETWEEN_TRANSACTIONS);
            self.ready = aborted && producer.begin().is_ok();
        }
        Ok(failures)
    }

    /// A producer that is ready to send.
    fn producer(&mut self, batch: &Batch) -> Result<&Producer, Fault> {
        if !self.ready {
            let config = &self.model.config;
            let cancellation = self.model.cluster.cancellation().clone();
            let producer =
                Producer::new(config, self.transactional_id, Packing::Alone, cancellation)?;
            if let Some(id) = self.transactional_id {
                producer.take_over(id)?;
                // The lease may have passed on, and an abort could then drop a successor's hanging commit.
                let doubts = Vec::from_iter(batch.topics.iter().cloned().map(Doubt::Aborted));
                let verdicts = judge(&producer, self.memory, &doubts)?;
                if verdicts.iter().any(|one| matches!(one, Verdict::Abort(_))) {
                    return Err(Fault::ProducerSpent);
                }
                producer.begin()?;
            }
            self.producers.push(producer);
            self.ready = true;
        }
        self.producers.last().ok_or(Fault::ProducerSpent)
    }
}
