//! Reads Kafka for the wanted records. This blocks.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Weak,
    time::{Instant, UNIX_EPOCH},
};

use oncebox_connect::kafka::{Cluster, Scanner, ffi::FetchedRecord, original_time};
use oncebox_core::{
    headers,
    time::{millis_of, time_from_millis},
};
use oncebox_inbox::{Bare, Ids, Message};
use rdkafka::{Message as _, message::BorrowedMessage};

use super::{
    found::{Found, Parts, Position, Wanted},
    omission::Omission,
    query::TraceQuery,
    timeline::{Place, Searched, Step, StepState},
};
use crate::{
    consumers::settings::Settings,
    error::{Error, Result},
    kafka::{Kafka, Pass},
    key_hash::KeyHash,
    progress::Progress,
};

/// Beyond the topics that this database knows of, a search takes no more than this.
const OTHER_TOPICS: usize = 100;

pub(super) struct Search {
    pub(super) wanted: Wanted,
    pub(super) query: TraceQuery,
    pub(super) consumers: Vec<Settings>,
    /// Where this database has seen events. These are read first.
    pub(super) known_topics: BTreeSet<String>,
    /// The read ends once the caller has dropped this.
    pub(super) caller: Weak<()>,
    /// When the first of the trace's two searches began.
    pub(super) began: Instant,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) found: Vec<Found>,
    pub(super) searched: Vec<Searched>,
    pub(super) omissions: Vec<Omission>,
    /// Whether records were dropped for the limit.
    pub(super) more: bool,
}

impl Search {
    pub(super) fn run(&self, kafka: Result<Kafka>, progress: &mut dyn FnMut(Progress)) -> Outcome {
        let mut outcome = Outcome::default();
        if let Err(error) = kafka.and_then(|kafka| self.read(&kafka, progress, &mut outcome)) {
            outcome.omissions.push(Omission::kafka(error));
        } else if self.is_out_of_time() {
            outcome.omissions.push(Omission::out_of_time());
        }
        outcome
    }

    fn is_out_of_time(&self) -> bool {
        (self.query.time_limit).is_some_and(|limit| self.began.elapsed() >= limit)
    }

    fn should_stop(&self) -> bool {
        self.caller.strong_count() == 0 || self.is_out_of_time()
    }

    fn read(
        &self,
        kafka: &Kafka,
        progress: &mut dyn FnMut(Progress),
        outcome: &mut Outcome,
    ) -> Result<()> {
        let cluster = kafka.connect().map_err(Error::kafka)?;
        let (notes, since) = (&mut outcome.omissions, millis_of(self.query.since));
        let partitions = self.partitions(&cluster, notes)?;
        let scanner = Scanner::open(&cluster).map_err(Error::kafka)?;
        let (mut spans, mut deleted) = (Vec::new(), BTreeMap::<_, i64>::new());
        for (topic, partition) in partitions.into_iter().take_while(|_| !self.should_stop()) {
            match scanner.since((&topic, partition), Some(since), 0) {
                Ok(span) => {
                    *deleted.entry(topic).or_default() += span.gone;
                    spans.push(span);
                }
                Err(error) => notes.push(Omission::partition(&topic, partition, error)),
            }
        }
        for (topic, offsets) in deleted.iter().filter(|(_, offsets)| **offsets > 0) {
            notes.push(Omission::deleted(topic, *offsets));
        }
        let limit = self.query.limit as usize;
        let mut pass = Pass::over(&spans, &scanner, progress);
        for span in spans.into_iter().take_while(|_| !self.should_stop()) {
            let mut last = VecDeque::new();
            let read = pass.read(&span, |record| {
                last.extend(self.if_wanted(record));
                if last.len() > limit {
                    last.pop_front();
                    outcome.more = true;
                }
                !self.should_stop()
            });
            let (topic, partition) = (span.topic, span.partition);
            match read {
                Ok(end_offset) => outcome.searched.push(Searched {
                    topic,
                    partition,
                    first_offset: span.offsets.start,
                    end_offset,
                }),
                Err(error) => notes.push(Omission::partition(&topic, partition, error)),
            }
            // Timestamps need not ascend, and a partition's records must stay in their order.
            let mut latest = UNIX_EPOCH;
            for mut found in last {
                latest = latest.max(found.time);
                found.time = latest;
                outcome.found.push(found);
            }
            outcome.found.sort_by_key(|found| found.time);
            let extra = outcome.found.len().saturating_sub(limit);
            outcome.more |= extra > 0;
            outcome.found.drain(..extra);
        }
        Ok(())
    }

    fn partitions(
        &self,
        cluster: &Cluster,
        notes: &mut Vec<Omission>,
    ) -> Result<Vec<(String, i32)>> {
        let mut partitions = Vec::new();
        for topic in self.topics(cluster, notes)? {
            let lookup = cluster.look_up(&topic)?;
            let Ok(count) = lookup.partitions() else {
                notes.push(Omission::topic(&topic, lookup));
                continue;
            };
            let mut numbers = 0..count;
            if let (Some(key), false, 2..) = (&self.wanted.key, self.query.all_partitions, count) {
                let own = KeyHash::of(key).partition(count);
                numbers = own..own + 1;
                notes.push(Omission::other_partitions(&topic, own));
            }
            partitions.extend(numbers.map(|number| (topic.clone(), number)));
        }
        Ok(partitions)
    }

    fn topics(&self, cluster: &Cluster, notes: &mut Vec<Omission>) -> Result<Vec<String>> {
        if let Some(topic) = &self.wanted.topic {
            return Ok(vec![topic.clone()]);
        }
        let metadata = cluster.metadata(None)?;
        let names = metadata
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned());
        // Kafka's own topics, and the relays' markers.
        let names = names.filter(|name| {
            self.known_topics.contains(name)
                || !name.starts_with("__") && !name.starts_with("oncebox-")
        });
        let (mut known, mut others): (Vec<_>, Vec<_>) =
            names.partition(|name| self.known_topics.contains(name));
        others.sort();
        if others.len() > OTHER_TOPICS {
            let left_out = others.split_off(OTHER_TOPICS);
            notes.push(Omission::unknown_topics(left_out.len(), &left_out[0]));
        }
        known.append(&mut others);
        Ok(known)
    }

    fn if_wanted(&self, record: &BorrowedMessage<'_>) -> Option<Found> {
        let wanted = &self.wanted;
        let has_key = wanted.has_key(record.key());
        if !has_key && wanted.ids.is_empty() {
            return None;
        }
        let copy = FetchedRecord::from(record);
        let (header_list, time) = (copy.headers.clone(), original_time(record));
        let message = Message::from(copy);
        let readers = self.consumers.iter().filter(|c| c.reads(message.topic()));
        let consumer_ids: Vec<_> = readers
            .filter_map(|c| Some((&c.name, c.id_of(&message)?)))
            .collect();
        let usual = Ids::default()
            .of(&message, &Bare::default())
            .map(|(id, _)| id);
        let mut ids = usual
            .iter()
            .chain(consumer_ids.iter().map(|(_, id)| &id.seen));
        let id = ids.clone().next();
        let first_cause = message.header(headers::FIRST_CAUSE);
        if !has_key
            && !ids.any(|id| wanted.ids.contains(id.as_bytes()))
            && !first_cause.is_some_and(|id| wanted.first_causes.contains(id))
        {
            return None;
        }
        let parts = Parts {
            topic: message.topic(),
            key: message.key(),
            headers: &header_list,
            payload: self.query.contents.then_some(message.payload()),
        };
        let at = time.and_then(time_from_millis);
        let step = Step {
            partition: Some(message.partition()),
            offset: Some(message.offset()),
            ..Step::new(Place::Kafka, StepState::Published, at)
        };
        let mut found = Found::new(parts, id.map(|id| id.as_bytes()), at.unwrap_or(UNIX_EPOCH));
        found.position = Some(Position {
            topic: message.topic().to_owned(),
            partition: message.partition(),
            offset: message.offset(),
            time,
        });
        let own = |(name, id): (&String, _)| (name.clone(), id);
        found.consumer_ids = consumer_ids.into_iter().map(own).collect();
        Some(found.with_step(step))
    }
}
