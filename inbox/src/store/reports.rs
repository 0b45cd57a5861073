//! The tables `inbox_instance` and `inbox_consumer`: an instance's report, and what operators want of it.

use std::time::Duration;

use oncebox_core::Params;
use uuid::Uuid;

use super::handle::Store;
use crate::{error::Error, time::millis};

/// A report that takes longer is out of date.
const TIMEOUT: Duration = Duration::from_secs(10);

const WRITE: &str = "
    select from {schema}.inbox_report($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";

const READ_REQUESTS: &str = "
    select exists (select from {schema}.inbox_consumer where consumer = $1 and paused_at is not null),
        exists (
            select from {schema}.inbox_rerun_partition join {schema}.inbox_rerun on id = rerun
            where consumer = $1 and not done)";

/// What stays the same while an instance runs.
pub(crate) struct Instance {
    pub(crate) id: Uuid,
    pub(crate) host: String,
    pub(crate) topics: Vec<String>,
    pub(crate) id_source: String,
    pub(crate) window: Option<Duration>,
    pub(crate) at_most_once: bool,
}

pub(crate) struct Report<'a> {
    pub(crate) partitions: &'a [String],
    pub(crate) lag: i64,
    pub(crate) oldest: Option<Duration>,
    pub(crate) state: &'static str,
    pub(crate) lasted: Duration,
    pub(crate) reason: Option<&'a str>,
}

#[derive(Default)]
pub(crate) struct Requests {
    pub(crate) pause: bool,
    pub(crate) reruns: bool,
}

pub(crate) async fn write(
    store: &Store,
    instance: &Instance,
    report: Report<'_>,
) -> Result<(), Error> {
    let [topics, partitions] = [&instance.topics[..], report.partitions]
        .map(|texts| texts.iter().map(String::as_str).collect::<Vec<_>>());
    let params: Params = &[
        &store.consumer(),
        &instance.id,
        &instance.host,
        &env!("CARGO_PKG_VERSION"),
        &topics,
        &instance.id_source,
        &instance.window.map(millis),
        &store.config.retention_ms(),
        &instance.at_most_once,
        &partitions,
        &report.lag,
        &report.oldest.map(millis),
        &report.state,
        &millis(report.lasted),
        &report.reason.map(str::as_bytes),
    ];
    let written = store.statement_within(TIMEOUT, WRITE, params).await;
    written.map(drop)
}

pub(crate) async fn read_requests(store: &Store) -> Result<Requests, Error> {
    let params: Params = &[&store.consumer()];
    let rows = store.statement_within(TIMEOUT, READ_REQUESTS, params);
    let row = rows.await?.remove(0);
    Ok(Requests {
        pause: row.get(0)?,
        reruns: row.get(1)?,
    })
}
