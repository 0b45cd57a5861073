//! Lists what operators have done.

use std::time::SystemTime;

use oncebox_core::Row;
use oncebox_inbox::store::history;
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    database::Database,
    error::Result,
    listing::{Limit, Page},
    text::as_time,
};

/// Which actions to list. By default, the last 100.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct HistoryFilter {
    consumer: Option<String>,
    since: Option<SystemTime>,
    limit: Limit,
}

/// One action of an operator.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HistoryEntry {
    /// A rerun has the same id.
    pub id: Uuid,
    /// When it began.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub at: SystemTime,
    /// Who the caller said it was.
    pub actor: Option<String>,
    /// The role that it logged in to Postgres with.
    pub role: String,
    /// The command, such as `failed discard`.
    pub action: String,
    /// The consumer that it was aimed at.
    pub consumer: Option<String>,
    /// The ids or conditions that were given.
    pub selection: Value,
    /// Why, if the operator said.
    pub reason: Option<String>,
    /// How many events, messages, gaps, timers or ids it changed.
    pub count: u64,
    /// False while it runs, and if it failed or was killed. It may then have changed more than `count`.
    pub finished: bool,
}

impl HistoryFilter {
    /// Only what was aimed at this consumer.
    pub fn consumer(mut self, consumer: impl Into<String>) -> Self {
        self.consumer = Some(consumer.into());
        self
    }

    /// Only what began at or after this time.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = Some(time);
        self
    }

    /// The most to list.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = Limit(limit);
        self
    }
}

pub(crate) async fn list(database: &Database, filter: HistoryFilter) -> Result<Page<HistoryEntry>> {
    let (consumer, limit) = (filter.consumer.as_deref(), i64::from(filter.limit.0) + 1);
    let rows = history::list(database, consumer, filter.since, limit).await?;
    Page::of_rows(&rows, filter.limit.0, entry)
}

fn entry(row: &Row) -> Result<HistoryEntry> {
    Ok(HistoryEntry {
        id: row.named("id")?,
        at: row.named("began_at")?,
        actor: row.named("actor")?,
        role: row.named("role")?,
        action: row.named("action")?,
        consumer: row.named("consumer")?,
        selection: serde_json::from_str(row.named("selection")?).unwrap_or_default(),
        reason: row.named("reason")?,
        count: row.named::<i64>("count")?.unsigned_abs(),
        finished: row.named("finished")?,
    })
}
