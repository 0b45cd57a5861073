//! What a trace has found. These structs are also the JSON of `trace`.

use std::time::SystemTime;

use oncebox_inbox::MessageId;
use serde::Serialize;

use super::omission::Omission;
use crate::{
    listing::Contents,
    text::{as_bytes, as_optional_time, as_time},
    words::count,
};

/// Some events, each with what became of it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Trace {
    /// Oldest first.
    pub events: Vec<TracedEvent>,
    /// Whether the limit was reached, so that earlier events may be missing.
    pub more: bool,
    /// What to know before believing `events`, in sentences: that a topic does not exist, for example.
    pub warnings: Vec<String>,
    /// The time from which Kafka was read.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub since: SystemTime,
    /// What was read of Kafka.
    pub searched: Vec<Searched>,
    /// Where more may be, in sentences.
    pub not_searched: Vec<String>,
    #[serde(skip)]
    pub(crate) omissions: Vec<Omission>,
}

impl Trace {
    /// `3 events`, or `The last 200 events` if there may be more.
    pub fn heading(&self) -> String {
        let events = count(self.events.len(), "event");
        match self.more {
            true => format!("The last {events}"),
            false => events,
        }
    }
}

/// The offsets that were read in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Searched {
    /// Its topic.
    pub topic: String,
    /// Its number.
    pub partition: i32,
    /// The first offset.
    pub first_offset: i64,
    /// The one after the last.
    pub end_offset: i64,
}

/// One event, and its copies in the same topic.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TracedEvent {
    /// Its `id` header, or else the id that a consumer finds in it.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub id: Option<Vec<u8>>,
    /// `None` if only an inbox remembers the id.
    pub topic: Option<String>,
    /// Its key.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub key: Option<Vec<u8>>,
    /// Why it is in the trace.
    pub relation: Relation,
    /// The id of the message whose handler staged it, if that said so.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub caused_by: Option<Vec<u8>>,
    /// The id with which that chain began.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub first_cause: Option<Vec<u8>>,
    /// The outbox first, and then each record with its consumers.
    pub steps: Vec<Step>,
    /// Only on request.
    #[serde(flatten)]
    #[cfg_attr(feature = "console", schema(value_type = Contents))]
    pub contents: Option<Contents>,
}

/// Why an event is in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Relation {
    /// It has the key or the id.
    Selected,
    /// It led to such an event.
    Cause,
    /// It followed from one.
    Effect,
}

/// Where an event is, or what became of it in one place.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Step {
    /// The outbox, Kafka or a consumer.
    pub place: Place,
    /// Which consumer.
    pub consumer: Option<String>,
    /// The id that this consumer finds in the record, by which to select it for a rerun. JSON leaves it out.
    #[serde(skip)]
    pub message_id: Option<MessageId>,
    /// What became of it there.
    pub state: StepState,
    /// When, if that is known. For a record, its timestamp, and for a timer, its due time.
    #[serde(serialize_with = "as_optional_time")]
    #[cfg_attr(feature = "console", schema(value_type = Option<String>, format = DateTime))]
    pub at: Option<SystemTime>,
    /// The record's partition.
    pub partition: Option<i32>,
    /// The record's offset.
    pub offset: Option<i64>,
    /// Why Kafka refused it, or the handler failed.
    pub error: Option<String>,
    /// Anything else that explains the state.
    pub detail: Option<String>,
    /// Whether it is held with its whole topic, and not for its key.
    #[serde(skip)]
    #[cfg_attr(not(feature = "console"), allow(dead_code))]
    pub(crate) with_topic: bool,
}

/// Where a [`Step`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Place {
    /// The outbox and its timers.
    Outbox,
    /// A topic.
    Kafka,
    /// A consumer's inbox.
    Consumer,
}

/// What became of an event in one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::EnumString)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum StepState {
    /// A timer that has not fired.
    Scheduled,
    /// In the outbox, for the relay to send.
    Pending,
    /// In the outbox, behind a refusal.
    Held,
    /// In Kafka, or kept by the relay as sent.
    Published,
    /// The consumer has handled it.
    Processed,
    /// The consumer has handled it once more.
    Reprocessed,
    /// The consumer has accepted another copy.
    Duplicate,
    /// The consumer has yet to handle it.
    Waiting,
    /// The consumer has set it aside.
    Failed,
    /// An at-most-once effect was begun, and may or may not have happened.
    InDoubt,
    /// An operator gave it up.
    Discarded,
    /// Nothing here can tell.
    Unknown,
    /// An operator has stopped a rerun that selected it.
    Cancelled,
}

impl StepState {
    /// Its name in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub(super) fn from_stored(name: &str) -> Self {
        name.parse().unwrap_or(Self::Unknown)
    }
}

impl Step {
    pub(super) fn new(place: Place, state: StepState, at: Option<SystemTime>) -> Self {
        Self {
            place,
            consumer: None,
            message_id: None,
            state,
            at,
            partition: None,
            offset: None,
            error: None,
            detail: None,
            with_topic: false,
        }
    }

    pub(super) fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }
}
