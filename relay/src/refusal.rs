//! What Kafka has refused, and so must be held.

use std::collections::BTreeSet;

use uuid::Uuid;

/// What was found out about a refused batch.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// The end of the batch.
    pub(crate) last_seq: i64,
    pub(crate) holds: Holds,
    /// The topics that refused some of their events, and may well refuse more.
    pub(crate) topics: BTreeSet<String>,
    /// Whether a record batch was refused although its events pass alone.
    pub(crate) pack_fewer: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Holds {
    pub(crate) events: Vec<HeldEvent>,
    pub(crate) topics: Vec<HeldTopic>,
}

#[derive(Debug)]
pub(crate) struct HeldEvent {
    pub(crate) seq: i64,
    pub(crate) id: Uuid,
    pub(crate) error: String,
}

#[derive(Debug)]
pub(crate) struct HeldTopic {
    pub(crate) topic: String,
    pub(crate) error: String,
}

impl Refusal {
    pub(crate) fn new(last_seq: i64) -> Self {
        Self {
            last_seq,
            holds: Holds::default(),
            topics: BTreeSet::new(),
            pack_fewer: false,
        }
    }

    pub(crate) fn hold_event(&mut self, seq: i64, id: Uuid, topic: &str, error: String) {
        self.holds.events.push(HeldEvent { seq, id, error });
        if !self.topics.contains(topic) {
            self.topics.insert(topic.to_owned());
        }
    }
}

impl HeldTopic {
    pub(crate) fn new(topic: &str, error: impl Into<String>) -> Self {
        Self {
            topic: topic.to_owned(),
            error: error.into(),
        }
    }
}

impl Holds {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty() && self.topics.is_empty()
    }
}
