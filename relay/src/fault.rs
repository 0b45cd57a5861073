//! Why a term of leadership ended. The answer to each is the same: recover.

use std::{collections::BTreeSet, fmt};

use uuid::Uuid;

use crate::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) enum Fault {
    /// The stamp changed: another leader, an operator, or a database that went back in time.
    Outdated,
    /// Nothing failed, but the producer must not be used again.
    ProducerSpent,
    /// Another producer took our transactional id.
    Fenced,
    /// Kafka cannot take part of the oldest batch that is not yet published.
    Refused(Refusal),
    /// An outage or a fault in the set-up. Never counted against an event.
    Failed(Error),
}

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

impl Fault {
    pub(crate) fn kafka(message: impl fmt::Display) -> Self {
        Self::Failed(Error::new(ErrorKind::Kafka, message.to_string()))
    }

    /// The value of the label `cause` in metrics.
    pub(crate) fn cause(&self) -> &'static str {
        match self {
            Self::Outdated => "outdated",
            Self::ProducerSpent => "producer_spent",
            Self::Fenced => "fenced",
            Self::Refused(_) => "refused",
            Self::Failed(error) if error.kind() == ErrorKind::Kafka => "kafka",
            Self::Failed(_) => "postgres",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            other => f.write_str(other.cause()),
        }
    }
}

impl std::error::Error for Fault {}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<oncebox_connect::Error> for Fault {
    fn from(error: oncebox_connect::Error) -> Self {
        match error.kind() {
            oncebox_connect::ErrorKind::Fenced => Self::Fenced,
            oncebox_connect::ErrorKind::Cancelled => Self::Outdated,
            _ => Self::Failed(error.into()),
        }
    }
}

/// Marks a step of the protocol, for whoever traces the target `oncebox_relay::step`.
pub(crate) fn step(name: &'static str) {
    tracing::trace!(target: "oncebox_relay::step", step = name);
}
