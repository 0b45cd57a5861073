//! Lists what operators have done.

use std::time::SystemTime;

use oncebox_core::Row;
use oncebox_inbox::store::history;
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::{
    actions::{counted::Counted, state::OutcomeState},
    database::Database,
    error::Result,
    filter::Filter,
    listing::Page,
    text::as_time,
};

pub(crate) const CONDITIONS: &str = "consumer since";

/// Which actions to list. It may have a consumer and `since`.
pub type HistoryFilter = Filter;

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
    /// What was counted before it began.
    pub counted: Option<Counted>,
    /// What came of it, if that was noted. A rerun has [its own](crate::Admin::rerun).
    pub outcome: Option<OutcomeState>,
    /// The same in words.
    pub message: Option<String>,
}

pub(crate) async fn list(database: &Database, filter: Filter) -> Result<Page<HistoryEntry>> {
    filter.allow(CONDITIONS)?;
    let (consumer, limit) = (filter.consumer.as_deref(), i64::from(filter.most()) + 1);
    let rows = history::list(database, consumer, filter.since, limit).await?;
    Page::of_rows(&rows, filter.most(), entry)
}

fn entry(row: &Row) -> Result<HistoryEntry> {
    let (counted, outcome): (Option<&str>, Option<&str>) =
        (row.named("counted")?, row.named("outcome")?);
    Ok(HistoryEntry {
        counted: counted.and_then(|text| serde_json::from_str(text).ok()),
        outcome: outcome.and_then(|name| name.parse().ok()),
        message: row.named("message")?,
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
