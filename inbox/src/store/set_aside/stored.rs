//! How set-aside and discarded messages are read. Both tables appear with the same columns.

use oncebox_core::{Params, Row};
use uuid::Uuid;

use crate::store::runner::Runner;

/// Whether a set-aside message needs an operator. An effect that is still running is not in doubt yet.
pub(super) const IS_FAILED: &str = "(state <> 'waiting' and busy_until < now())";

/// When a message last failed, or else when it was set aside.
pub(super) const FAILED_AT: &str = "coalesce(failed_at, set_aside_at)";

/// The columns that a discard copies, apart from the error and the contents.
pub(super) const SHARED: &str =
    "seq, consumer, id, handler_id, windowed, idempotency_key, rerun, new_ids,
    attempts, topic, partition, kafka_offset, message_time, key";

/// Every set-aside message. Its `state` is `waiting` unless it needs an operator.
fn set_aside() -> String {
    format!(
        "select {SHARED}, payload, headers, case when {IS_FAILED} then state else 'waiting' end as state,
            state = 'in_doubt' as in_doubt, case when busy_until < now() then error end as error,
            {FAILED_AT} as at, null::text as reason, null::text as discarded_by, holds, lane
        from {{schema}}.inbox_set_aside"
    )
}

fn discarded() -> String {
    format!(
        "select {SHARED}, payload, headers, 'discarded' as state, in_doubt, error,
            discarded_at as at, reason, discarded_by, false as holds, null::bytea as lane
        from {{schema}}.inbox_discarded"
    )
}

pub(in crate::store) fn all() -> String {
    format!("{} union all {}", set_aside(), discarded())
}

/// The messages that an operator lists.
#[derive(Clone, Copy, Debug)]
pub enum List {
    Failed,
    Discarded,
}

impl List {
    /// A query for the messages of all consumers.
    pub fn query(self) -> String {
        match self {
            Self::Failed => format!("{} where {IS_FAILED}", set_aside()),
            Self::Discarded => discarded(),
        }
    }

    pub fn order(self) -> &'static str {
        match self {
            Self::Failed => "seq",
            Self::Discarded => "at desc, seq desc",
        }
    }
}

/// What one consumer has set aside. A running at-most-once effect is in none of the counts.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub consumer: String,
    pub waiting: i64,
    pub failed: i64,
    pub in_doubt: i64,
    /// The reruns that have messages among those that wait.
    pub reruns: Vec<Uuid>,
}

/// For each consumer that has set anything aside, by name; or for one.
pub async fn count<R: Runner>(runner: &R, consumer: Option<&str>) -> Result<Vec<Counts>, R::Error> {
    let sql = format!(
        "select consumer, count(*) filter (where state = 'waiting') as waiting,
            count(*) filter (where {IS_FAILED} and state = 'failed') as failed,
            count(*) filter (where {IS_FAILED} and state = 'in_doubt') as in_doubt,
            coalesce(array_agg(distinct rerun) filter (where state = 'waiting' and rerun is not null), '{{}}') as reruns
        from {{schema}}.inbox_set_aside where $1 is null or consumer = $1 group by 1 order by 1"
    );
    let counts = |row: &Row| {
        Ok(Counts {
            consumer: row.named("consumer")?,
            waiting: row.named("waiting")?,
            failed: row.named("failed")?,
            in_doubt: row.named("in_doubt")?,
            reruns: row.named("reruns")?,
        })
    };
    let rows = runner.rows(&sql, &[&consumer]).await?;
    rows.iter().map(counts).collect()
}

/// The names of the consumers that have a message in `list`, in order.
pub async fn consumers<R: Runner>(runner: &R, list: List) -> Result<Vec<String>, R::Error> {
    let sql = format!(
        "select consumer from ({}) as listed group by 1 order by 1",
        list.query()
    );
    runner.values(&sql, &[]).await
}

/// The `count` of the messages that wait for the one with `seq`, and the `ids` and `times` of the first twenty.
pub async fn behind<R: Runner>(runner: &R, consumer: &str, seq: i64) -> Result<Row, R::Error> {
    let sql = "
        select count(*), true as complete, (array_agg(coalesce(handler_id, id) order by seq))[:20] as ids,
            (array_agg(set_aside_at order by seq))[:20] as times
        from {schema}.inbox_set_aside where consumer = $1 and holds and seq > $2
            and lane = (select lane from {schema}.inbox_set_aside where consumer = $1 and seq = $2 and holds)";
    runner.row(sql, &[&consumer, &seq]).await
}

/// The last `limit` messages of both tables that have the key or one of the ids, newest first.
pub async fn with_key_or_id<R: Runner>(
    runner: &R,
    (topic, key): (Option<&str>, Option<&[u8]>),
    ids: &[Vec<u8>],
    with_payloads: bool,
    limit: i64,
) -> Result<Vec<Row>, R::Error> {
    let sql = traced(
        "($2 is null or topic = $2) and (key = $3 or id = any ($4) or handler_id = any ($4)) order by seq desc limit $5",
    );
    let params: Params = &[&with_payloads, &topic, &key, &ids, &limit];
    runner.rows(&sql, params).await
}

/// The messages of both tables that lay at one of these places or have one of the ids, oldest first.
pub async fn with_place_or_id<R: Runner>(
    runner: &R,
    (topics, partitions, offsets): (Vec<&str>, Vec<i32>, Vec<i64>),
    ids: &[Vec<u8>],
) -> Result<Vec<Row>, R::Error> {
    let sql = traced(
        "(topic, partition, kafka_offset) in (select * from unnest($2, $3, $4)) or id in (select unnest($5)) order by seq",
    );
    let params: Params = &[&false, &topics, &partitions, &offsets, &ids];
    runner.rows(&sql, params).await
}

/// `$1` says whether to read the payloads. `failed_ahead` is the `seq` of the failed message that holds its lane.
fn traced(condition: &str) -> String {
    format!(
        "select {SHARED}, headers, case when $1 then payload end as payload, state, in_doubt, at, error,
            reason || ' (' || discarded_by || ')' as signed_reason, (
                select case when state = 'failed' then seq end from {{schema}}.inbox_set_aside as head
                where (head.consumer, head.lane) = (stored.consumer, stored.lane) and holds order by seq limit 1
            ) as failed_ahead
        from ({}) as stored where {condition}",
        all()
    )
}
