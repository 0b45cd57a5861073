//! Decides whether a batch that failed was refused, or met an outage.

use std::time::Duration;

use oncebox_connect::kafka::MarkerTopic;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::{
    advice::{self, Scope},
    availability::Availability,
    clocks::Gaps,
    delivery_reports::{Failure, NO_EVENT},
    findings::Findings,
    marker,
    memory::Memory,
    one_by_one::OneByOne,
    producer::Producer,
};
use crate::{
    fault::Fault,
    refusal::{HeldTopic, Refusal},
    store::Batch,
};

/// Other topics wait while events are sent one by one. In the main track, that need only find the
/// topics that refuse.
const MAIN_TRACK_TIME: Duration = Duration::from_millis(200);
const SIDE_TRACK_TIME: Duration = Duration::from_millis(1500);

pub(super) struct FailedBatch<'a> {
    pub(super) batch: &'a Batch,
    pub(super) failures: Vec<Failure>,
    pub(super) transaction_error: Option<KafkaError>,
    /// From [`restamp`](super::records::restamp).
    pub(super) untried_gaps: Option<Gaps>,
}

/// Any producers that it makes are added to `extra_producers`.
pub(super) fn diagnose(
    FailedBatch {
        batch,
        failures,
        transaction_error: reason,
        untried_gaps,
    }: FailedBatch<'_>,
    producer: &Producer,
    marker_topic: Option<&MarkerTopic>,
    memory: &Memory,
    extra_producers: &mut Vec<Producer>,
) -> Fault {
    if let Err(cancelled) = producer.cluster.cancellation().check() {
        return cancelled.into();
    }
    let reason_code = reason.as_ref().and_then(KafkaError::rdkafka_error_code);
    let forbidden = reason_code == Some(Code::TopicAuthorizationFailed);
    let is_refusal = |failure: &&Failure| advice::scope(failure.code) != Scope::Outage;
    let mut refusals = failures.iter().filter(is_refusal);

    if let Some(marker_topic) = marker_topic
        && let Some(refusal) = refusals.clone().find(|failure| failure.tag == NO_EVENT)
    {
        let is_too_large = matches!(
            refusal.code,
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge
        );
        if is_too_large && batch.len() > 1 {
            memory.lock().note_marker_too_large(batch.len());
            return Fault::ProducerSpent;
        }
        return marker::refused(marker_topic, refusal.code);
    }
    let refusal = refusals.next();
    if forbidden || refusal.is_some() {
        let id = marker_topic.map(MarkerTopic::as_str);
        let mut findings = Findings::new(batch, &failures, id.is_some());
        let time = match batch.is_side_track {
            true => SIDE_TRACK_TIME,
            false => MAIN_TRACK_TIME,
        };
        let tried =
            OneByOne::new(producer, id, memory, extra_producers).run(batch, &mut findings, time);
        if untried_gaps.is_some() && findings.refuse_our_timestamps() {
            tracing::warn!(
                "Postgres's clock or the relay's is off, and Kafka refuses the later time"
            );
            memory.lock().clocks.refused = untried_gaps;
            return Fault::ProducerSpent;
        }
        match (findings.into_refusal(), tried, marker_topic) {
            (Some(refusal), ..) => return Fault::Refused(refusal),
            (None, Err(fault), _) => return fault,
            // A transaction does not say which topic it may not use, and it was none of the others.
            (None, Ok(()), Some(marker_topic)) if forbidden => {
                return marker_topic.forbidden().into();
            }
            (None, Ok(()), _) => {}
        }
    } else if let Some(refusal) = unavailable_topics(producer, batch, &failures) {
        return Fault::Refused(refusal);
    }

    let is_echo = |failure: &&Failure| matches!(failure.code, Code::PurgeQueue | Code::State);
    let cause = refusal.or(failures.iter().find(|failure| !is_echo(failure)));
    let cause = match (cause, reason) {
        (Some(failure), _) => advice::for_outage(failure.code, producer.config.timeout),
        (None, Some(reason)) => reason.to_string(),
        (None, None) => "the client dropped them".to_owned(),
    };
    producer.fault("send events", cause)
}

/// Holds the topics whose partitions gave no answer and lack brokers, so that the others can go on.
fn unavailable_topics(producer: &Producer, batch: &Batch, failures: &[Failure]) -> Option<Refusal> {
    let mut silent = Vec::new();
    for failure in failures.iter().filter(|f| f.code == Code::MessageTimedOut) {
        // If the marker's topic is silent too, nothing could go on.
        let event = (failure.tag != NO_EVENT).then(|| batch.event(failure.tag))?;
        silent.push((event.topic, failure.partition));
    }
    silent.sort_unstable();
    silent.dedup();
    let mut refusal = Refusal::new(batch.last_seq());
    let availability = Availability::new(producer);
    for of_topic in silent.chunk_by(|a, b| a.0 == b.0) {
        let topic = of_topic[0].0;
        let mut unavailable = availability.problems(topic).ok()?.into_iter();
        let problem = unavailable.find(|(id, _)| of_topic.contains(&(topic, *id)));
        let held = problem.map(|(_, problem)| HeldTopic::new(topic, problem));
        refusal.holds.topics.extend(held);
    }
    (!refusal.holds.is_empty()).then_some(refusal)
}
