//! A message that a consumer has set aside, and its JSON.

use std::time::SystemTime;

use oncebox_inbox::{MessageId, SetAside};
use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::{
    listing::Contents,
    text::{as_bytes, as_second, json_bytes},
};

/// What has become of a [`SetAsideSummary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
        self.into()
    }
}

/// A message that is set aside or discarded.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SetAsideSummary {
    /// Names it in a [`Selection`](crate::Selection). It is not the message's own id.
    pub id: i64,
    /// What has become of it.
    pub state: MessageState,
    /// The id that the handler saw.
    #[serde(serialize_with = "as_id")]
    #[cfg_attr(feature = "console", schema(value_type = crate::text::Bytes))]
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
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub key: Option<Vec<u8>>,
    /// When it was set aside, or discarded.
    #[serde(serialize_with = "as_second")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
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
    /// Whether it was handled before, and this was its rerun. JSON has it only if so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rerun: bool,
}

/// A set-aside or discarded message in full.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SetAsideDetails {
    /// What a list shows.
    #[serde(flatten)]
    pub summary: SetAsideSummary,
    /// Its headers and payload.
    #[serde(flatten)]
    pub contents: Contents,
}

impl SetAsideSummary {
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
}

impl SetAsideDetails {
    pub(super) fn new(failed: SetAside) -> Self {
        Self {
            contents: Contents::new(failed.message.headers(), failed.message.payload()),
            summary: SetAsideSummary::new(failed),
        }
    }
}

fn as_id<S: Serializer>(id: &MessageId, to: S) -> Result<S::Ok, S::Error> {
    json_bytes(Some(id.as_bytes())).serialize(to)
}
