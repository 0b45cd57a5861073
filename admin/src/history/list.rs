//! Lists what operators have done.

use std::time::SystemTime;

use oncebox_core::{Params, Row};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use crate::{database::Database, error::Result, listing::Page, text::as_time};

/// A rerun goes on without its command, so its own rows have its count.
const LIST: &str = "
    select id, began_at, actor, role, action, consumer, selection::text, reason,
        coalesce(rerun.count, entry.count), coalesce(rerun.finished, entry.finished)
    from (
        select * from {schema}.operator_history
        where ($1 is null or consumer = $1) and ($2 is null or began_at >= $2)
        order by began_at desc limit $3
    ) as entry, lateral (
        select bool_and(done) as finished, sum(
            coalesce((verdicts ->> 'handled')::bigint, 0) + coalesce((verdicts ->> 'forgotten')::bigint, 0)
        )::bigint as count
        from {schema}.inbox_rerun_partition where rerun = entry.id
    ) as rerun
    order by began_at desc";

/// Which actions to list. By default, the last 100.
#[derive(Clone, Debug)]
#[must_use]
pub struct HistoryFilter {
    consumer: Option<String>,
    since: Option<SystemTime>,
    limit: u32,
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

impl Default for HistoryFilter {
    fn default() -> Self {
        Self {
            consumer: None,
            since: None,
            limit: 100,
        }
    }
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
        self.limit = limit;
        self
    }
}

pub(crate) async fn list(database: &Database, filter: HistoryFilter) -> Result<Page<HistoryEntry>> {
    let params: Params = &[
        &filter.consumer,
        &filter.since,
        &(i64::from(filter.limit) + 1),
    ];
    let rows = database.query(LIST, params).await?;
    let entries = rows.iter().map(entry).collect::<Result<_>>()?;
    Ok(Page::new(entries, filter.limit))
}

fn entry(row: &Row) -> Result<HistoryEntry> {
    Ok(HistoryEntry {
        id: row.get(0)?,
        at: row.get(1)?,
        actor: row.get(2)?,
        role: row.get(3)?,
        action: row.get(4)?,
        consumer: row.get(5)?,
        selection: serde_json::from_str(row.get(6)?).unwrap_or_default(),
        reason: row.get(7)?,
        count: row.get::<i64>(8)?.unsigned_abs(),
        finished: row.get(9)?,
    })
}
