//! A timer, and its JSON.

use std::time::SystemTime;

use oncebox_core::Row;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    error::Result,
    listing::Contents,
    text::{as_bytes, as_second},
};

/// A timer that has not fired.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ScheduledTimer {
    /// The id of its event.
    pub id: Uuid,
    /// By which the application cancels or replaces it.
    pub name: Option<String>,
    /// Where its event will go.
    pub topic: String,
    /// Its event's key.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub key: Option<Vec<u8>>,
    /// When it fires.
    #[serde(serialize_with = "as_second")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub due_at: SystemTime,
    /// How long that is from now, by the database's clock. Negative once the time has passed.
    pub due_in_seconds: f64,
    /// Whether it has been due for more than five seconds.
    pub overdue: bool,
    /// When the application set it.
    #[serde(serialize_with = "as_second")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub scheduled_at: SystemTime,
    /// A timer that replaces it has another.
    #[serde(skip)]
    pub(crate) seq: i64,
}

/// A timer in full.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TimerDetails {
    /// What a list shows.
    #[serde(flatten)]
    pub summary: ScheduledTimer,
    /// Only if the application chose one.
    pub partition: Option<i32>,
    /// Its headers and payload.
    #[serde(flatten)]
    pub contents: Contents,
}

impl ScheduledTimer {
    pub(super) fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            seq: row.named("seq")?,
            id: row.named("id")?,
            name: row.named("name")?,
            topic: row.named("topic")?,
            key: row.named("key")?,
            due_at: row.named("due_at")?,
            due_in_seconds: row.named("due_in_seconds")?,
            overdue: row.named("overdue")?,
            scheduled_at: row.named("scheduled_at")?,
        })
    }
}

impl TimerDetails {
    pub(super) fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            summary: ScheduledTimer::from_row(row)?,
            partition: row.named("partition")?,
            contents: Contents::from_row(row)?,
        })
    }
}
