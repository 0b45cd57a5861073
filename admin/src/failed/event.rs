//! An event or a topic that the relay holds, and its JSON.

use std::time::SystemTime;

use serde::Serialize;
use uuid::Uuid;

use crate::{
    listing::Contents,
    text::{as_bytes, as_second},
};

/// What has become of a [`FailedEvent`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::EnumString)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
        self.into()
    }
}

/// An event that is held or discarded, or a topic that is held.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FailedEvent {
    /// What has become of it.
    pub state: EventState,
    /// `None` for a whole topic.
    pub id: Option<Uuid>,
    /// Where it was to go.
    pub topic: String,
    /// `None` for a whole topic too.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub key: Option<Vec<u8>>,
    /// When it was held, or discarded.
    #[serde(serialize_with = "as_second")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub since: SystemTime,
    /// Why it could not be published.
    pub error: String,
    /// The operator's reason, if it is discarded.
    pub reason: Option<String>,
}

/// A held or discarded event in full.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct EventDetails {
    /// What a list shows, except that the reason also names who gave it.
    #[serde(flatten)]
    pub summary: FailedEvent,
    /// When the application staged it.
    #[serde(serialize_with = "as_second")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub staged_at: SystemTime,
    /// Only if the application chose one.
    pub partition: Option<i32>,
    /// Its headers and payload.
    #[serde(flatten)]
    pub contents: Contents,
}
