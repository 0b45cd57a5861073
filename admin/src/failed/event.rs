//! An event or a topic that the relay holds, and its JSON.

use std::time::SystemTime;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    listing::Contents,
    text::{json_bytes, timestamp},
};

/// What has become of a [`FailedEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventState {
    /// Kafka refused the event. It and the rest of its key wait for an operator.
    Held,
    /// The whole topic cannot be used. The relay tries it again by itself.
    HeldTopic,
    /// An operator gave the event up.
    Discarded,
}

impl EventState {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::HeldTopic => "held_topic",
            Self::Discarded => "discarded",
        }
    }
}

/// An event that is held or discarded, or a topic that is held.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailedEvent {
    /// What has become of it.
    pub state: EventState,
    /// `None` for a whole topic.
    pub id: Option<Uuid>,
    /// Where it was to go.
    pub topic: String,
    /// `None` for a whole topic too.
    pub key: Option<Vec<u8>>,
    /// When it was held, or discarded.
    pub since: SystemTime,
    /// Why it could not be published.
    pub error: String,
    /// The operator's reason, if it is discarded.
    pub reason: Option<String>,
}

/// A held or discarded event in full.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EventDetails {
    /// What a list shows, except that the reason also names who gave it.
    pub summary: FailedEvent,
    /// When the application staged it.
    pub staged_at: SystemTime,
    /// Only if the application chose one.
    pub partition: Option<i32>,
    /// Its headers and payload.
    pub contents: Contents,
}

impl FailedEvent {
    fn json(&self) -> Value {
        json!({
            "state": self.state.as_str(),
            "id": self.id,
            "topic": self.topic,
            "key": json_bytes(self.key.as_deref()),
            "since": timestamp(self.since),
            "error": self.error,
            "reason": self.reason,
        })
    }
}

impl Serialize for FailedEvent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().serialize(serializer)
    }
}

impl Serialize for EventDetails {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut event = self.summary.json();
        event["staged_at"] = timestamp(self.staged_at).into();
        event["partition"] = self.partition.into();
        self.contents.serialize_with(event, serializer)
    }
}
