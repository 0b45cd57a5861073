//! An event, a topic or a message that waits for an operator or was discarded, and its JSON.

use std::{fmt, time::SystemTime};

use oncebox_core::Row;
use oncebox_inbox::{MessageId, SetAside};
use serde::{Serialize, Serializer};
use uuid::Uuid;

use crate::{
    actions::counted::Target,
    error::Result,
    listing::Contents,
    text::{as_bytes, as_second, json_bytes, timestamp},
};

/// What has become of a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::EnumString)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum FailureState {
    /// Kafka refused the event. It and the rest of its key wait for an operator.
    Held,
    /// The whole topic cannot be used. The relay tries it again by itself.
    HeldTopic,
    /// The message's handler failed, and it waits for an operator.
    Failed,
    /// An at-most-once effect was begun, and may or may not have happened.
    InDoubt,
    /// An operator gave it up.
    Discarded,
}

impl FailureState {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Names a failure in a [`Filter`](crate::Filter).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(untagged)]
pub enum FailureId {
    /// An event's own id.
    Event(Uuid),
    /// A set-aside message's number, which is not its own id.
    Message(i64),
}

impl fmt::Display for FailureId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(id) => id.fmt(f),
            Self::Message(number) => number.fmt(f),
        }
    }
}

/// An event or a topic that the relay holds, or a message that a consumer has set aside.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Failure {
    /// `None` for a whole topic.
    pub id: Option<FailureId>,
    /// What has become of it.
    pub state: FailureState,
    /// Where it was to go, or was read from.
    pub topic: String,
    /// `None` for a whole topic too.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub key: Option<Vec<u8>>,
    /// When it last failed, or was discarded.
    #[serde(serialize_with = "as_second")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub since: SystemTime,
    /// Why it last failed.
    pub error: String,
    /// The operator's reason, if it is discarded.
    pub reason: Option<String>,
    /// What only a message has.
    #[serde(flatten)]
    #[cfg_attr(feature = "console", schema(value_type = MessageFacts))]
    pub message: Option<MessageFacts>,
}

/// The part of a [`Failure`] that only a consumer's message has.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MessageFacts {
    /// The id that the handler saw.
    #[serde(serialize_with = "as_id")]
    #[cfg_attr(feature = "console", schema(value_type = crate::text::Bytes))]
    pub message_id: MessageId,
    /// The key that the handler had. `None` if the message has no id.
    pub idempotency_key: Option<Uuid>,
    /// The partition that it was read from.
    #[cfg_attr(feature = "console", schema(value_type = Option<i32>))]
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
    /// How often it was tried.
    pub attempts: u32,
    /// Whether later messages with its key wait for it.
    pub holds_key: bool,
    /// How many do.
    pub waiting: u64,
    /// Whether it was handled before, and this was its rerun. JSON has it only if so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rerun: bool,
}

/// A failure in full.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FailureDetails {
    /// What a list shows, except that an event's reason also names who gave it.
    #[serde(flatten)]
    pub summary: Failure,
    #[serde(flatten)]
    #[cfg_attr(feature = "console", schema(value_type = Staged))]
    pub(super) staged: Option<Staged>,
    /// Its headers and payload.
    #[serde(flatten)]
    pub contents: Contents,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
pub(super) struct Staged {
    /// When the application staged the event.
    #[serde(serialize_with = "as_second")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub(super) staged_at: SystemTime,
    /// Only if the application chose one.
    pub(super) partition: Option<i32>,
}

impl Failure {
    pub(super) fn of_event(row: &Row) -> Result<Self> {
        let state: &str = row.named("state")?;
        Ok(Self {
            id: row.named::<Option<_>>("id")?.map(FailureId::Event),
            state: state.parse().unwrap_or(FailureState::Discarded),
            topic: row.named("topic")?,
            key: row.named("key")?,
            since: row.named("at")?,
            error: row.named("error")?,
            reason: row.named("reason")?,
            message: None,
        })
    }

    pub(super) fn of_message(failed: SetAside) -> Self {
        let message = &failed.message;
        Self {
            id: Some(FailureId::Message(failed.id)),
            state: match (&failed.discarded, failed.in_doubt) {
                (Some(_), _) => FailureState::Discarded,
                (None, true) => FailureState::InDoubt,
                (None, false) => FailureState::Failed,
            },
            topic: message.topic().to_owned(),
            key: message.key().map(Vec::from),
            since: failed.since,
            message: Some(MessageFacts {
                message_id: message.id().clone(),
                idempotency_key: failed.idempotency_key,
                partition: message.partition(),
                offset: message.offset(),
                attempts: failed.attempts,
                holds_key: failed.holds_key,
                waiting: failed.waiting,
                rerun: message.is_rerun(),
            }),
            error: failed.error,
            reason: failed.discarded,
        }
    }

    pub(super) fn target(&self) -> Target {
        let id = self
            .id
            .map_or("the whole topic".into(), |id| id.to_string());
        let doubt = if self.state == FailureState::InDoubt {
            "In doubt: "
        } else {
            ""
        };
        let detail = format!("{doubt}{}", self.error);
        Target::new(&id, &self.topic, self.key.as_deref(), &detail)
    }
}

impl FailureDetails {
    /// All but its contents, each with its name.
    #[doc(hidden)]
    pub fn facts(&self) -> Vec<(&'static str, Vec<u8>)> {
        let (failure, staged) = (&self.summary, self.staged.as_ref());
        let message = failure.message.as_ref();
        let text = |text: Option<String>| text.map(String::into_bytes);
        let mut place = failure.topic.clone();
        let partition = message
            .map(|one| one.partition)
            .or(staged.and_then(|one| one.partition));
        place.extend(partition.map(|number| format!(", partition {number}")));
        place.extend(message.map(|one| format!(", offset {}", one.offset)));
        let rerun = "it was handled before, and this was its rerun";
        let facts = [
            ("id", text(failure.id.map(|id| id.to_string()))),
            ("since", text(Some(timestamp(failure.since)))),
            ("reason", text(failure.reason.clone())),
            (
                if message.is_some() { "from" } else { "topic" },
                text(Some(place)),
            ),
            ("key", failure.key.clone().or(Some("(none)".into()))),
            ("staged", text(staged.map(|one| timestamp(one.staged_at)))),
            (
                "message id",
                message.map(|one| one.message_id.as_bytes().into()),
            ),
            (
                "idempotency key",
                text(message.and_then(|one| Some(one.idempotency_key?.to_string()))),
            ),
            (
                "attempts",
                text(message.map(|one| one.attempts.to_string())),
            ),
            (
                "rerun",
                message.filter(|one| one.rerun).map(|_| rerun.into()),
            ),
        ];
        let given = |(name, value): (_, Option<_>)| Some((name, value?));
        facts.into_iter().filter_map(given).collect()
    }
}

fn as_id<S: Serializer>(id: &MessageId, to: S) -> Result<S::Ok, S::Error> {
    json_bytes(Some(id.as_bytes())).serialize(to)
}
