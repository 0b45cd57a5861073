//! What each action is given, from a form or as JSON.
//!
//! An unknown field is refused, since a mistyped condition would otherwise widen the selection.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    console::problem::{Problem, Result},
    selection::Selection,
};

/// What to pause or resume.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PauseRequest {
    /// This consumer's handlers, instead of the relay.
    pub(crate) consumer: Option<String>,
    /// Why, for the history.
    pub(crate) reason: Option<String>,
}

/// The failures to retry or discard: `ids`, conditions or `all`.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FailuresRequest {
    /// This consumer's messages, instead of the outbox's events.
    pub(crate) consumer: Option<String>,
    /// As the list gives them.
    pub(crate) ids: Vec<FailureId>,
    /// Everything that has failed.
    pub(crate) all: bool,
    /// Only this topic.
    pub(crate) topic: Option<String>,
    /// Only this key.
    pub(crate) key: Option<String>,
    /// The same, for a key that is not text.
    pub(crate) key_hex: Option<String>,
    /// Only errors that contain this text, or have this cause.
    pub(crate) error: Option<String>,
    /// Only what failed at or after this: an RFC 3339 time, or an age such as 2h.
    pub(crate) since: Option<String>,
    /// Only what failed before this.
    pub(crate) until: Option<String>,
    /// Count what is selected, and change nothing.
    pub(crate) dry_run: bool,
    /// Why, for the history. A discard needs it.
    pub(crate) reason: Option<String>,
}

/// A message's number, or an event's UUID.
#[derive(Clone, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(untagged)]
pub(crate) enum FailureId {
    Number(i64),
    Text(String),
}

/// The messages to run again. It needs a key, an id, a time or `all`.
#[derive(Clone, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RerunForm {
    /// The consumer that is to run them.
    pub(crate) consumer: String,
    /// Only this topic.
    pub(crate) topic: Option<String>,
    /// Only this key.
    pub(crate) key: Option<String>,
    /// The same, for a key that is not text.
    pub(crate) key_hex: Option<String>,
    /// Only the message with this id.
    pub(crate) id: Option<String>,
    /// The same, for an id that is not text.
    pub(crate) id_hex: Option<String>,
    /// Only records from this time on: an RFC 3339 time, or an age such as 2h.
    pub(crate) since: Option<String>,
    /// Only records from before this.
    pub(crate) until: Option<String>,
    /// Every message that Kafka still has.
    #[serde(default)]
    pub(crate) all: bool,
    /// Give the handler new idempotency keys and event ids.
    #[serde(default)]
    pub(crate) new_ids: bool,
    /// Give its events new ids, under the same idempotency keys.
    #[serde(default)]
    pub(crate) new_event_ids: bool,
    /// Allow it for an at-most-once consumer.
    #[serde(default)]
    pub(crate) repeat_effects: bool,
    /// Read Kafka and count, and change nothing.
    #[serde(default)]
    pub(crate) dry_run: bool,
    /// Why, for the history.
    pub(crate) reason: Option<String>,
}

/// The rerun to cancel.
#[derive(Clone, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CancelRerunRequest {
    /// The consumer's name.
    pub(crate) consumer: String,
    /// The rerun's id.
    pub(crate) id: Uuid,
    /// Why, for the history.
    pub(crate) reason: Option<String>,
}

/// The timers to cancel or fire: `ids` or `topic`.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TimersRequest {
    /// Their names, or their events' ids.
    pub(crate) ids: Vec<String>,
    /// Every timer for this topic.
    pub(crate) topic: Option<String>,
    /// Why, for the history.
    pub(crate) reason: Option<String>,
}

/// The gaps to act on: `ids` or `topic`.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GapsRequest {
    /// Only this consumer's gaps.
    pub(crate) consumer: Option<String>,
    /// As the list numbers them.
    pub(crate) ids: Vec<i64>,
    /// Every such gap in this topic.
    pub(crate) topic: Option<String>,
    /// Why, for the history. All but a retry need it.
    pub(crate) reason: Option<String>,
}

pub(super) fn selection<Id>(ids: Vec<Id>, topic: Option<String>) -> Result<Selection<Id>> {
    match (topic, ids.is_empty()) {
        (Some(_), false) => Err(Problem::invalid("give ids or a topic, not both")),
        (Some(topic), true) => Ok(Selection::Topic(topic)),
        (None, _) => Ok(Selection::Ids(ids)),
    }
}
