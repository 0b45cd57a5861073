//! The tables `inbox_instance` and `inbox_consumer`: an instance's report, and what operators want of it.

use std::time::Duration;

use oncebox_core::{Params, Row, time::millis};
use uuid::Uuid;

use super::{
    handle::Store, offsets::progress::TOPICS_READ, reruns::requests::OPEN_SEARCHES, runner::Runner,
};
use crate::error::Error;

/// A report that takes longer is out of date.
const TIMEOUT: Duration = Duration::from_secs(10);

const WRITE: &str = "
    select from {schema}.inbox_report($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";

/// An instance reports every five seconds while it runs.
const INSTANCES: &str = "
    select * from (
        select consumer, host, release, topics, id_source, partitions, state, since, reason, started_at, reported_at,
            case when not lag_unknown then lag end as lag, oldest_ms / 1000.0::float8 as oldest_seconds,
            state <> 'gone' and reported_at - now() between '-20 s' and '20 s' as running,
            row_number() over (partition by consumer order by reported_at desc) as place
        from {schema}.inbox_instance where $1 is null or consumer = $1
    ) as reports where place = 1 or reported_at > now() - interval '1 hour'
    order by running desc, case when running then started_at end, reported_at desc";

const PAUSE: &str = "
    insert into {schema}.inbox_consumer as known (consumer, paused_at) values ($1, now())
    on conflict (consumer) do update set paused_at = now() where known.paused_at is null
    returning {schema}.inbox_enter(null, null)";

const RESUME: &str = "
    update {schema}.inbox_consumer set paused_at = null where consumer = $1 and paused_at is not null
    returning {schema}.inbox_enter(null, null)";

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
    pub(crate) lag: Option<i64>,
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
    let params: Params = &[
        &store.consumer(),
        &instance.id,
        &instance.host,
        &env!("CARGO_PKG_VERSION"),
        &instance.topics,
        &instance.id_source,
        &instance.window.map(millis),
        &store.config.retention_ms(),
        &instance.at_most_once,
        &report.partitions,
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
    let sql = format!(
        "select exists (select from {{schema}}.inbox_consumer where consumer = $1 and paused_at is not null),
            exists (select from {OPEN_SEARCHES} where consumer = $1)"
    );
    let params: Params = &[&store.consumer()];
    let rows = store.statement_within(TIMEOUT, &sql, params);
    let row = rows.await?.remove(0);
    Ok(Requests {
        pause: row.get(0)?,
        reruns: row.get(1)?,
    })
}

/// The settings of each consumer that reads Kafka or is named in `also`, by name; or of one.
pub async fn consumers<R: Runner>(
    runner: &R,
    name: Option<&str>,
    also: &[&str],
) -> Result<Vec<Row>, R::Error> {
    let sql = format!(
        "select consumer, coalesce(topics, array(select topic from {TOPICS_READ} where consumer = known.consumer)) as topics,
            paused_at, id_source, window_ms, retention_ms, at_most_once is true as at_most_once,
            coalesce(bare_topic, '') as bare_topic, bare_source, coalesce(other_keys, 0) as other_keys,
            case when other_key_at > now() - interval '168 hours' then other_key_record end as other_key_record
        from (
            select consumer from {TOPICS_READ} union select consumer from {{schema}}.inbox_consumer
            union select unnest($2) collate \"C\"
        ) as known
        left join {{schema}}.inbox_consumer using (consumer) left join {{schema}}.inbox_identity using (consumer)
        where $1 is null or consumer = $1 order by 1"
    );
    runner.rows(&sql, &[&name, &also]).await
}

/// The reports of one consumer or of all: the running instances, and then those that ended in the last
/// hour, or else the last to end.
pub async fn instances<R: Runner>(runner: &R, name: Option<&str>) -> Result<Vec<Row>, R::Error> {
    runner.rows(INSTANCES, &[&name]).await
}

/// Returns 1 if that is a change, and otherwise 0.
pub async fn set_paused<R: Runner>(runner: &R, name: &str, paused: bool) -> Result<u64, R::Error> {
    let sql = if paused { PAUSE } else { RESUME };
    Ok(runner.rows(sql, &[&name]).await?.len() as u64)
}
