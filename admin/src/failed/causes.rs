//! Failures, grouped by what went wrong.

use std::time::SystemTime;

use oncebox_core::Row;
use oncebox_inbox::store::Runner;
use serde::Serialize;

use super::matching::{CAUSE, Matching};
use crate::{database::Database, error::Result, filter::Filter, listing::Page, text::as_time};

/// Finding a cause takes a pattern match for each error, and this many are done well within a second.
#[cfg(feature = "console")]
pub(crate) const QUICKLY_COUNTED: u32 = 25_000;

/// The failures whose errors differ only in their numbers and UUIDs.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FailureCause {
    /// The error, with `#` for each of those. [`Filter::cause`] takes it.
    pub cause: String,
    /// How many failed so.
    pub count: u64,
    /// How many were counted for all causes together. JSON leaves it out.
    #[serde(skip)]
    #[cfg_attr(not(feature = "console"), expect(dead_code))]
    pub(crate) out_of: u64,
    /// One of the errors as it is.
    pub example: String,
    /// Their topics, up to ten.
    pub topics: Vec<String>,
    /// When the first failed, or was discarded.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub first: SystemTime,
    /// The same for the last.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub last: SystemTime,
}

/// The commonest first, among the first `most` failures or all.
pub(crate) async fn list(
    database: &Database,
    filter: &Filter,
    most: Option<u32>,
) -> Result<Page<FailureCause>> {
    let matching = Matching::new(filter)?;
    // Equal errors are grouped first, since the pattern costs more than the rest.
    let sql = format!(
        "select cause, sum(failures)::bigint, min(error), (array_agg(distinct topic))[:10], min(first), max(last),
            (sum(sum(failures)) over ())::bigint
        from (
            select {CAUSE} as cause, error, topic, count(*) as failures, min(at) as first, max(at) as last
            from (select error, topic, at {} limit {}) as counted group by error, topic
        ) as errors group by cause order by 2 desc, 1 {}",
        matching.rows(),
        most.map_or(i64::MAX, i64::from),
        filter.page_clause()
    );
    let rows = database.rows(&sql, &matching.params()).await?;
    Page::of_rows(&rows, filter.most(), cause)
}

fn cause(row: &Row) -> Result<FailureCause> {
    Ok(FailureCause {
        cause: row.get(0)?,
        count: row.get::<i64>(1)?.unsigned_abs(),
        out_of: row.get::<i64>(6)?.unsigned_abs(),
        example: row.get(2)?,
        topics: row.get(3)?,
        first: row.get(4)?,
        last: row.get(5)?,
    })
}
