//! Publishes batches, one after another, until the first that does not go cleanly.

use std::time::{Duration, Instant};

use oncebox_connect::kafka::MarkerTopic;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::{
    advice::{self, Scope},
    availability::Availability,
    marker,
    producer::{GAP_BETWEEN_TRANSACTIONS, Producer},
    reports::{Failure, NO_EVENT},
    screen::screen,
    send::{send_waves, two_waves},
    topics::{Topics, name_look_alikes},
    trial::Trial,
    verdicts::Verdicts,
};
use crate::{
    fault::{Fault, HeldTopic, Refusal, step},
    store::Batch,
};

/// Other topics wait during a trial. In the main lane, it need only find the topics that refuse.
const SHORT_TRIAL: Duration = Duration::from_millis(200);
const LONG_TRIAL: Duration = Duration::from_millis(1500);
/// They also wait while held topics are looked at.
const LOOK_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Publisher {
    producer: Producer,
    /// `None` for at-least-once delivery.
    marker_topic: Option<MarkerTopic>,
    topics: Topics,
    last_commit: Option<Instant>,
    /// After an error, an abort or a slow commit, a request may still be on its way.
    spent: bool,
    /// Dropping a producer takes a while, so those of a trial stay until the next term is under way.
    trial_producers: Vec<Producer>,
}

impl Publisher {
    pub(crate) fn new(producer: Producer, marker_topic: Option<MarkerTopic>) -> Self {
        Self {
            producer,
            marker_topic,
            topics: Topics::default(),
            last_commit: None,
            spent: false,
            trial_producers: Vec::new(),
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.spent
    }

    /// `Ok` means that Kafka has the whole batch, and a refusal that no marker names it. After any
    /// other error, only recovery can tell.
    pub(crate) fn publish(&mut self, batch: &Batch) -> Result<(), Fault> {
        if std::mem::replace(&mut self.spent, true) {
            return Err(Fault::ProducerSpent);
        }
        let producer = &self.producer;
        producer.cluster.cancellation().check()?;
        screen(batch, producer, &mut self.topics)?;

        let mut reusable = true;
        if let Some(marker_topic) = &self.marker_topic {
            if let Some(last_commit) = self.last_commit {
                std::thread::sleep(GAP_BETWEEN_TRANSACTIONS.saturating_sub(last_commit.elapsed()));
            }
            producer.begin()?;
            step("begun");
            match fill_transaction(producer, batch, marker_topic) {
                Ok(failures) if failures.is_empty() => {}
                outcome => {
                    let reason = producer.transaction_error();
                    producer.abort();
                    return Err(self.explain(batch, &outcome?, reason));
                }
            }
            // From here on, never abort: a commit that seems to fail may have happened.
            let committed = producer.commit();
            reusable = committed.map_err(|error| producer.fault("commit", error))?;
        } else {
            let failures = send_waves(producer, batch, &two_waves(batch))?;
            if !failures.is_empty() {
                return Err(self.explain(batch, &failures, None));
            }
        }
        step("committed");

        (self.spent, self.last_commit) = (!reusable, Some(Instant::now()));
        metrics::counter!("oncebox_relay_published_total").increment(batch.len() as u64);
        metrics::counter!("oncebox_relay_published_bytes_total").increment(batch.size() as u64);
        metrics::histogram!("oncebox_relay_publish_latency_seconds").record(batch.age());
        Ok(())
    }

    /// Those of these held topics that now look usable, up to `most`.
    pub(crate) fn usable(&mut self, held: &[String], most: usize) -> Result<Vec<String>, Fault> {
        let names: Vec<_> = held.iter().map(String::as_str).collect();
        self.topics.refresh(&self.producer, &names)?;
        let mut found: Vec<_> = (held.iter())
            .filter(|topic| self.topics.partitions(topic).is_some())
            .collect();
        fastrand::shuffle(&mut found);
        let (availability, started) = (Availability::new(&self.producer), Instant::now());
        let mut usable = Vec::new();
        for topic in found.into_iter().take(most) {
            if availability.problems(topic)?.is_empty() {
                usable.push(topic.clone());
            }
            if started.elapsed() > LOOK_TIME {
                break;
            }
        }
        Ok(usable)
    }

    /// Those of these topics that cannot be used.
    pub(crate) fn unusable(&mut self, topics: &[String]) -> Result<Vec<HeldTopic>, Fault> {
        let names: Vec<_> = topics.iter().map(String::as_str).collect();
        let mut unusable = self.topics.refresh(&self.producer, &names)?;
        name_look_alikes(&self.producer, &mut unusable)?;
        Ok(unusable)
    }

    /// Decides whether failed sends were refused, or met an outage. `reason` is the transaction's.
    fn explain(
        &mut self,
        batch: &Batch,
        failures: &[Failure],
        reason: Option<KafkaError>,
    ) -> Fault {
        let marker_topic = self.marker_topic.as_ref();
        let reason_code = reason.as_ref().and_then(KafkaError::rdkafka_error_code);
        let forbidden = reason_code == Some(Code::TopicAuthorizationFailed);
        let is_refusal = |failure: &&Failure| advice::scope(failure.code) != Scope::Outage;
        let mut refusals = failures.iter().filter(is_refusal);

        if let Some(marker_topic) = marker_topic
            && let Some(refusal) = refusals.clone().find(|failure| failure.tag == NO_EVENT)
        {
            return marker::refused(marker_topic, refusal.code);
        }
        let refusal = refusals.next();
        if forbidden || refusal.is_some() {
            let id = marker_topic.map(MarkerTopic::as_str);
            let mut verdicts = Verdicts::new(batch, failures, id.is_some());
            let trial_time = match batch.is_side_lane {
                true => LONG_TRIAL,
                false => SHORT_TRIAL,
            };
            let tried = Trial::new(&self.producer, id, &mut self.trial_producers).run(
                batch,
                &mut verdicts,
                trial_time,
            );
            match (verdicts.into_refusal(), tried, marker_topic) {
                (Some(refusal), ..) => return Fault::Refused(refusal),
                (None, Err(fault), _) => return fault,
                // A transaction does not say which topic it may not use, and it was none of the others.
                (None, Ok(()), Some(marker_topic)) if forbidden => {
                    return marker_topic.forbidden().into();
                }
                (None, Ok(()), _) => {}
            }
        } else if let Some(refusal) = self.unavailable_topics(batch, failures) {
            return Fault::Refused(refusal);
        }

        let is_echo = |failure: &&Failure| matches!(failure.code, Code::PurgeQueue | Code::State);
        let cause = refusal.or(failures.iter().find(|failure| !is_echo(failure)));
        let cause = match (cause, reason) {
            (Some(failure), _) => advice::for_outage(failure.code, self.producer.config.timeout),
            (None, Some(reason)) => reason.to_string(),
            (None, None) => "the client dropped them".to_owned(),
        };
        self.producer.fault("send events", cause)
    }

    /// Holds the topics whose partitions gave no answer and lack brokers, so that the others can go on.
    fn unavailable_topics(&self, batch: &Batch, failures: &[Failure]) -> Option<Refusal> {
        let mut silent = Vec::new();
        for failure in failures.iter().filter(|f| f.code == Code::MessageTimedOut) {
            // If the marker's topic is silent too, nothing could go on.
            let event = (failure.tag != NO_EVENT).then(|| batch.event(failure.tag))?;
            silent.push((event.topic, failure.partition));
        }
        silent.sort_unstable();
        silent.dedup();
        let mut refusal = Refusal::new(batch.last_seq());
        let availability = Availability::new(&self.producer);
        for of_topic in silent.chunk_by(|a, b| a.0 == b.0) {
            let topic = of_topic[0].0;
            let mut unavailable = availability.problems(topic).ok()?.into_iter();
            let problem = unavailable.find(|(id, _)| of_topic.contains(&(topic, *id)));
            let held = problem.map(|(_, problem)| HeldTopic::new(topic, problem));
            refusal.holds.topics.extend(held);
        }
        (!refusal.holds.is_empty()).then_some(refusal)
    }
}

/// Sends the events, and once Kafka has them all, the marker. Returns what Kafka did not confirm.
fn fill_transaction(
    producer: &Producer,
    batch: &Batch,
    marker_topic: &MarkerTopic,
) -> Result<Vec<Failure>, Fault> {
    producer.send(marker::opening(marker_topic));
    let mut failures = send_waves(producer, batch, &[(0..batch.len()).collect()])?;
    if failures.is_empty() {
        // The marker goes last, so that a stray commit can duplicate events but never lose them.
        producer.send(marker::marker(marker_topic, &marker::encode(&batch.marker)));
        failures = producer.flush()?;
    }
    if failures.is_empty() {
        step("marked");
    }
    producer.cluster.cancellation().check()?;
    Ok(failures)
}
