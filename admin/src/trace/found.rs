//! What each place is asked for, and what it answers.

use std::{collections::HashSet, time::SystemTime};

use oncebox_core::headers;

use super::timeline::{Relation, Step, TracedEvent};
use crate::{consumers::settings::ConsumerId, listing::Contents};

/// An event is wanted if it has the key, one of the ids, or one of the first causes.
#[derive(Clone, Default)]
pub(super) struct Wanted {
    pub(super) topic: Option<String>,
    pub(super) key: Option<Vec<u8>>,
    pub(super) ids: HashSet<Vec<u8>>,
    pub(super) first_causes: HashSet<Vec<u8>>,
}

impl Wanted {
    pub(super) fn has_key(&self, key: Option<&[u8]>) -> bool {
        self.key.is_some() && self.key.as_deref() == key
    }
}

/// Where a record lies. The timestamp tells it from one of an earlier topic of the same name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Position {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) time: Option<i64>,
}

impl Position {
    /// Whether both are in one partition.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        (&self.topic, self.partition) == (&other.topic, other.partition)
    }
}

/// One row of the outbox, or one record.
pub(super) struct Found {
    pub(super) event: TracedEvent,
    /// Puts it in its place in the timeline.
    pub(super) time: SystemTime,
    pub(super) position: Option<Position>,
    /// The id that each consumer finds in the record, by the consumer's name.
    pub(super) consumer_ids: Vec<(String, ConsumerId)>,
}

/// A record's own parts, with its headers in their stored form.
pub(super) struct Parts<'a> {
    pub(super) topic: &'a str,
    pub(super) key: Option<&'a [u8]>,
    pub(super) headers: &'a [u8],
    /// `None` unless contents were asked for.
    pub(super) payload: Option<Option<&'a [u8]>>,
}

impl Found {
    pub(super) fn give_steps_their_ids(&mut self) {
        for step in &mut self.event.steps {
            let mut ids = self.consumer_ids.iter();
            let own = ids.find(|(consumer, _)| Some(consumer) == step.consumer.as_ref());
            step.message_id = own.map(|(_, id)| id.seen.clone());
        }
    }

    /// `id` counts unless a header has one.
    pub(super) fn new(parts: Parts<'_>, id: Option<&[u8]>, time: SystemTime) -> Self {
        let header = |name| headers::last(parts.headers, name);
        let contents = |payload| Contents::new(headers::decode(parts.headers).flatten(), payload);
        let event = TracedEvent {
            id: header(headers::ID).or(id).map(Vec::from),
            topic: Some(parts.topic.to_owned()),
            key: parts.key.map(Vec::from),
            relation: Relation::Selected,
            caused_by: header(headers::CAUSED_BY).map(Vec::from),
            first_cause: header(headers::FIRST_CAUSE).map(Vec::from),
            steps: Vec::new(),
            contents: parts.payload.map(contents),
        };
        Self {
            event,
            time,
            position: None,
            consumer_ids: Vec::new(),
        }
    }

    pub(super) fn with_step(mut self, step: Step) -> Self {
        self.event.steps.push(step);
        self
    }

    /// Every id that it goes by.
    pub(super) fn ids(&self) -> impl Iterator<Item = &[u8]> {
        let of_consumers = self.consumer_ids.iter().map(|(_, id)| id.seen.as_bytes());
        self.event.id.as_deref().into_iter().chain(of_consumers)
    }
}
