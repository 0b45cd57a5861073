//! Which messages to run again, and how.

use std::time::SystemTime;

use oncebox_inbox::MessageId;
use serde_json::{Value, json};

use super::status::{Counted, RerunForecast};
use crate::{
    consumers::settings::Settings,
    error::{Error, Result},
    text::{exact_timestamp, json_bytes},
};

/// Which of a consumer's messages to run again. Each condition narrows it, and it needs a key, an
/// id, a time or [`all`](Self::all).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RerunRequest {
    pub(super) topic: Option<String>,
    pub(super) key: Option<Vec<u8>>,
    pub(super) id: Option<MessageId>,
    pub(super) since: Option<SystemTime>,
    pub(super) until: Option<SystemTime>,
    all: bool,
    pub(super) new_ids: bool,
    pub(super) new_event_ids: bool,
    pub(super) repeat_effects: bool,
    pub(super) counted: Counted,
}

impl RerunRequest {
    /// Only this topic, and not all that the consumer reads.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = Some(topic.into());
        self
    }

    /// Only this key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Only the message that has this id for the consumer.
    pub fn id(mut self, id: impl Into<MessageId>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Only records whose timestamp is at or after this.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = Some(time);
        self
    }

    /// Only records whose timestamp is before this.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = Some(time);
        self
    }

    /// Every message that Kafka still has.
    pub fn all(mut self, all: bool) -> Self {
        self.all = all;
        self
    }

    /// Gives the handler new idempotency keys and event ids. Providers and downstream consumers
    /// then act again, where they would have seen a duplicate.
    pub fn new_ids(mut self, new_ids: bool) -> Self {
        self.new_ids = new_ids;
        self
    }

    /// Gives the handler's events new ids, and leaves its idempotency keys as they were. Downstream
    /// consumers then get a corrected event, and no provider acts again for this handler.
    pub fn new_event_ids(mut self, new: bool) -> Self {
        self.new_event_ids = new;
        self
    }

    /// Allows it for an at-most-once consumer, whose effects then happen a second time.
    pub fn repeat_effects(mut self, repeat: bool) -> Self {
        self.repeat_effects = repeat;
        self
    }

    /// Leaves out the messages that the consumer has reached since this forecast of the request.
    pub fn as_counted(mut self, forecast: &RerunForecast) -> Self {
        self.counted = forecast.counted.clone();
        self
    }

    pub(super) fn check(&self, consumer: &Settings) -> Result<()> {
        let is_narrowed =
            self.key.is_some() || self.id.is_some() || self.since.or(self.until).is_some();
        let problem = if !is_narrowed && !self.all {
            "nothing is selected: give a key, an id or a time, or ask for all messages"
        } else if self.since.zip(self.until).is_some_and(|(a, b)| a >= b) {
            "no time is both since the one and until the other: swap them"
        } else if self.id.as_ref().is_some_and(|id| id.as_bytes().is_empty()) {
            "the id is empty, and no message has that one"
        } else if consumer.at_most_once && !self.repeat_effects {
            "the consumer is at-most-once, so a rerun does each effect a second time: \
             if you want that, add --repeat-effects"
        } else if let Some(topic) = self.topic.as_ref().filter(|topic| !consumer.reads(topic)) {
            return Err(Error::not_found(format!(
                "consumer {:?} does not read the topic {topic:?}: it reads {}",
                consumer.name,
                consumer.topics.join(", ")
            )));
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }

    /// As the history shows it.
    pub(super) fn to_json(&self) -> Value {
        json!({
            "topic": self.topic,
            "key": json_bytes(self.key.as_deref()),
            "id": json_bytes(self.id.as_ref().map(MessageId::as_bytes)),
            "since": self.since.map(exact_timestamp),
            "until": self.until.map(exact_timestamp),
            "all": self.all,
            "new_ids": self.new_ids,
            "new_event_ids": self.new_event_ids.then_some(true),
            "repeat_effects": self.repeat_effects,
        })
    }
}
