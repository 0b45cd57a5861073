//! Publishes batches, one after another, until the first that does not go cleanly.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use oncebox_driver::headers;
use rdkafka::{
    error::RDKafkaErrorCode as Code,
    message::{Header, OwnedHeaders},
    producer::Producer as _,
};
use uuid::Uuid;

use super::{
    MarkerTopic, Precedents, Producer,
    blame::{blame, screen},
    marker::{self, TAG},
    producer::Record,
    topics::{FORBIDDEN, Topics},
};
use crate::{
    fault::{Blame, Fault, HeldTopic, Holds, step},
    store::{Batch, Event},
};

/// The coordinator needs about this long to finish a commit. A transaction that begins sooner is
/// told to wait, and librdkafka then waits 20 ms.
const GAP_AFTER_COMMIT: Duration = Duration::from_millis(2);
/// An abort only saves the next producer a wait, so it is not worth a long one.
const ABORT_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct Publisher {
    producer: Producer,
    /// `None` for at-least-once delivery.
    marker_topic: Option<MarkerTopic>,
    one_by_one: bool,
    precedents: Precedents,
    topics: Topics,
    last_commit: Option<Instant>,
    /// After an error, an abort or a slow commit, a request may still be on its way.
    spent: bool,
}

impl Publisher {
    pub(crate) fn new(
        producer: Producer,
        marker_topic: Option<MarkerTopic>,
        one_by_one: bool,
        precedents: Precedents,
    ) -> Self {
        Self {
            producer,
            marker_topic,
            one_by_one,
            precedents,
            topics: Topics::default(),
            last_commit: None,
            spent: false,
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.spent
    }

    /// Whether a held topic now looks usable.
    pub(crate) fn finds(&mut self, topic: &str) -> Result<bool, Fault> {
        Ok(self
            .topics
            .partitions(&self.producer, topic, i32::MAX)?
            .is_ok())
    }

    /// `Ok` means that Kafka has the whole batch. After an error, only recovery can tell.
    pub(crate) fn publish(&mut self, batch: &Batch) -> Result<(), Fault> {
        if std::mem::replace(&mut self.spent, true) {
            return Err(Fault::ProducerSpent);
        }
        self.producer.dismissal.check()?;
        let holds = screen(batch, &self.producer, &mut self.topics, &self.precedents)?;
        if !holds.is_empty() {
            return Err(refused(batch, Blame::Known(holds)));
        }
        let reusable = match &self.marker_topic {
            Some(marker_topic) => self.publish_once(batch, marker_topic)?,
            None => self.publish_in_two_waves(batch).map(|()| true)?,
        };
        step("committed");
        (self.spent, self.last_commit) = (!reusable, Some(Instant::now()));
        metrics::counter!("oncebox_relay_published_total").increment(batch.len() as u64);
        metrics::counter!("oncebox_relay_published_bytes_total").increment(batch.size() as u64);
        metrics::histogram!("oncebox_relay_publish_latency_seconds").record(batch.age());
        Ok(())
    }

    fn publish_once(&self, batch: &Batch, marker_topic: &MarkerTopic) -> Result<bool, Fault> {
        if let Some(last_commit) = self.last_commit {
            std::thread::sleep(GAP_AFTER_COMMIT.saturating_sub(last_commit.elapsed()));
        }
        let kafka = self.producer.inner();
        kafka
            .begin_transaction()
            .map_err(|error| self.producer.fault("begin a transaction", error))?;
        step("begun");
        if let Err(fault) = self.fill_transaction(batch, marker_topic) {
            let _ = kafka.abort_transaction(ABORT_TIMEOUT);
            return Err(fault);
        }
        // From here on, never abort: a commit that seems to fail may have happened.
        self.producer
            .commit()
            .map_err(|error| self.producer.fault("commit", error))
    }

    fn fill_transaction(&self, batch: &Batch, marker_topic: &MarkerTopic) -> Result<(), Fault> {
        // A forbidden topic fails the transaction without being named. When going one by one, add
        // the topics to it one by one too.
        let mut added = HashSet::new();
        let mut isolate = |topic| match self.one_by_one && added.insert(topic) {
            true => self.confirm(batch, Some(topic)),
            false => Ok(()),
        };
        self.producer.send(marker_topic.opening());
        isolate(marker_topic.as_str())?;
        for (index, event) in batch.events().enumerate() {
            if !self.send(index, &event) {
                break;
            }
            isolate(event.topic)?;
        }
        step("sent");
        self.confirm(batch, None)?;
        step("acknowledged");
        // The marker goes last, so that a stray commit can duplicate events but never lose them.
        self.producer
            .send(marker_topic.marker(&marker::encode(&batch.marker)));
        self.confirm(batch, Some(marker_topic.as_str()))?;
        step("marked");
        self.producer.dismissal.check()
    }

    /// Sends each key's first event, then the rest.
    ///
    /// A broker refuses records that follow a rejected one only if it already knows the producer on
    /// that partition. The first wave sees to that, and has no two events that could swap.
    fn publish_in_two_waves(&self, batch: &Batch) -> Result<(), Fault> {
        let mut seen = HashSet::with_capacity(batch.len());
        let (first, rest): (Vec<_>, Vec<_>) = (0..batch.len()).partition(|&index| {
            let event = batch.event(index);
            event.key.is_none() || seen.insert((event.topic, event.partition, event.key))
        });
        for wave in [first, rest].iter().filter(|wave| !wave.is_empty()) {
            // Stops at the first that cannot be queued.
            let _ = wave
                .iter()
                .all(|&index| self.send(index, &batch.event(index)));
            step("sent");
            self.confirm(batch, None)?;
            step("acknowledged");
        }
        Ok(())
    }

    fn send(&self, index: usize, event: &Event<'_>) -> bool {
        let mut record = Record::with_opaque_to(event.topic, index)
            .timestamp(event.timestamp)
            .headers(wire_headers(event));
        (record.partition, record.key, record.payload) =
            (event.partition, event.key, event.payload);
        self.producer.send(record)
    }

    /// Waits for all that was sent. `only_topic` is its topic, if it had only one.
    fn confirm(&self, batch: &Batch, only_topic: Option<&str>) -> Result<(), Fault> {
        let failures = self.producer.flush()?;
        let Some(&(_, first_code)) = failures.first() else {
            return Ok(());
        };
        if let Some(blame) = blame(
            batch,
            &self.producer,
            &failures,
            self.one_by_one,
            &self.precedents,
        ) {
            return Err(refused(batch, blame));
        }
        let Some(marker_topic) = &self.marker_topic else {
            return Err(self.producer.fault("send events", first_code));
        };
        // A failed transaction purges its records with no reason given. This call cannot succeed
        // inside a transaction, and its error is the reason.
        let reason = self.producer.inner().begin_transaction().err();
        let forbidden = reason.as_ref().and_then(|error| error.rdkafka_error_code())
            == Some(Code::TopicAuthorizationFailed)
            || failures.contains(&(TAG, Code::TopicAuthorizationFailed));
        Err(match (only_topic, reason) {
            (Some(topic), _) if forbidden && topic == marker_topic.as_str() => {
                marker_topic.forbidden()
            }
            (Some(topic), _) if forbidden => {
                let topics = vec![HeldTopic {
                    topic: topic.to_owned(),
                    error: FORBIDDEN.into(),
                }];
                refused(
                    batch,
                    Blame::Known(Holds {
                        topics,
                        ..Holds::default()
                    }),
                )
            }
            _ if forbidden => refused(batch, Blame::Unknown { too_large: false }),
            (_, Some(reason)) if matches!(first_code, Code::PurgeQueue | Code::State) => {
                self.producer.fault("send events", reason)
            }
            _ => self.producer.fault("send events", first_code),
        })
    }
}

fn refused(batch: &Batch, blame: Blame) -> Fault {
    Fault::Refused {
        last_seq: batch.last_seq(),
        blame,
    }
}

/// The id first, unless the event is a copy that brings its own, then the event's headers.
fn wire_headers(event: &Event<'_>) -> OwnedHeaders {
    let stored = headers::decode(event.headers).flatten();
    let mut wire = OwnedHeaders::new_with_capacity(1);
    if !stored
        .clone()
        .any(|(name, _)| name == headers::ID.as_bytes())
    {
        let mut text = Uuid::encode_buffer();
        let id: &str = event.id.as_hyphenated().encode_lower(&mut text);
        wire = wire.insert(Header {
            key: headers::ID,
            value: Some(id),
        });
    }
    // Screening has made sure that the names are UTF-8.
    stored.fold(wire, |wire, (name, value)| {
        wire.insert(Header {
            key: &String::from_utf8_lossy(name),
            value,
        })
    })
}
