//! A message that a consumer has set aside, and its JSON.

use std::time::SystemTime;

use oncebox_inbox::{MessageId, SetAside};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    listing::Contents,
    text::{json_bytes, timestamp},
};

/// What has become of a [`FailedMessage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageState {
    /// Its handler failed, and it waits for an operator.
    Failed,
    /// An at-most-once effect was begun, and may or may not have happened.
    InDoubt,
    /// An operator gave it up.
    Discarded,
}

impl MessageState {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::InDoubt => "in_doubt",
            Self::Discarded => "discarded",
        }
    }
}

/// A message that is set aside or discarded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailedMessage {
    /// Names it in a [`Selection`](crate::Selection). It is not the message's own id.
    pub id: i64,
    /// What has become of it.
    pub state: MessageState,
    /// The id that the handler saw.
    pub message_id: MessageId,
    /// The key that the handler had. `None` if the message has no id.
    pub idempotency_key: Option<Uuid>,
    /// The topic that it was read from.
    pub topic: String,
    /// Its partition there.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
    /// The record's key.
    pub key: Option<Vec<u8>>,
    /// When it was set aside, or discarded.
    pub since: SystemTime,
    /// How often it was tried.
    pub attempts: u32,
    /// Why the last attempt failed.
    pub error: String,
    /// The operator's reason, if it is discarded.
    pub reason: Option<String>,
    /// Whether later messages with its key wait for it.
    pub holds_key: bool,
    /// How many do.
    pub waiting: u64,
    /// Whether it was handled before, and this was its rerun.
    pub rerun: bool,
}

/// A set-aside or discarded message in full.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MessageDetails {
    /// What a list shows.
    pub summary: FailedMessage,
    /// Its headers and payload.
    pub contents: Contents,
}

impl FailedMessage {
    pub(super) fn new(failed: SetAside) -> Self {
        let message = &failed.message;
        Self {
            id: failed.id,
            state: match (&failed.discarded, failed.in_doubt) {
                (Some(_), _) => MessageState::Discarded,
                (None, true) => MessageState::InDoubt,
                (None, false) => MessageState::Failed,
            },
            message_id: message.id().clone(),
            idempotency_key: failed.idempotency_key,
            topic: message.topic().to_owned(),
            partition: message.partition(),
            offset: message.offset(),
            key: message.key().map(Vec::from),
            rerun: message.is_rerun(),
            since: failed.since,
            attempts: failed.attempts,
            error: failed.error,
            reason: failed.discarded,
            holds_key: failed.holds_key,
            waiting: failed.waiting,
        }
    }

    fn json(&self) -> Value {
        let mut json = json!({
            "id": self.id,
            "state": self.state.as_str(),
            "message_id": json_bytes(Some(self.message_id.as_bytes())),
            "idempotency_key": self.idempotency_key,
            "topic": self.topic,
            "partition": self.partition,
            "offset": self.offset,
            "key": json_bytes(self.key.as_deref()),
            "since": timestamp(self.since),
            "attempts": self.attempts,
            "error": self.error,
            "reason": self.reason,
            "holds_key": self.holds_key,
            "waiting": self.waiting,
        });
        // Other messages keep the fields that they were released with.
        if self.rerun {
            json["rerun"] = true.into();
        }
        json
    }
}

impl MessageDetails {
    pub(super) fn new(failed: SetAside) -> Self {
        Self {
            contents: Contents::new(failed.message.headers(), failed.message.payload()),
            summary: FailedMessage::new(failed),
        }
    }
}

impl Serialize for FailedMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().serialize(serializer)
    }
}

impl Serialize for MessageDetails {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.contents
            .serialize_with(self.summary.json(), serializer)
    }
}
