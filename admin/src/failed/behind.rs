//! What waits behind one failure.

use std::time::SystemTime;

use oncebox_core::Row;
use serde::Serialize;

use crate::{
    error::Result,
    text::{as_bytes, as_time},
};

/// The later events or messages of a failure's key. They go on once it is retried or discarded.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Behind {
    /// How many were found.
    pub count: u64,
    /// False if the outbox is too long to search it all, so that there may be more.
    pub complete: bool,
    /// The first twenty.
    pub first: Vec<Waiting>,
}

/// An event or a message that waits for an earlier one.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Waiting {
    /// Its own id, by which it can be traced.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub id: Option<Vec<u8>>,
    /// When it was staged, or set aside.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub since: SystemTime,
}

impl Behind {
    pub(super) fn from_row(row: &Row) -> Result<Self> {
        let ids = row.named::<Option<Vec<_>>>("ids")?.unwrap_or_default();
        let times = row.named::<Option<Vec<_>>>("times")?.unwrap_or_default();
        let first = ids.into_iter().zip(times);
        Ok(Self {
            count: row.named::<i64>("count")?.unsigned_abs(),
            complete: row.named("complete")?,
            first: first.map(|(id, since)| Waiting { id, since }).collect(),
        })
    }
}
