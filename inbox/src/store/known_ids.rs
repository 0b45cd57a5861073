//! What operators read in the table `inbox`. The claims that write it are in `ids`.

use oncebox_core::{Params, Row};

use super::{runner::Runner, set_aside::stored};

/// The recursion jumps from name to name in the primary key, instead of reading every id.
const CONSUMERS: &str = "
    with recursive found as (
        select min(consumer) as name from {schema}.inbox
        union all
        select (select min(consumer) from {schema}.inbox where consumer > name)
        from found where name is not null
    )
    select name from found where name is not null";

const FATES: &str = "
    with known as materialized (select {schema}.inbox_known_as($1, $2, $3) as ids)
    select fate, handled_at, rerun_at, occurrences, (
        select accepted from {schema}.inbox, unnest(coalesce(accepted_times, array[message_time])) as accepted
        where consumer = $1 and id = ids[place] order by abs(accepted::numeric - ($4)[place]) limit 1) as accepted_time
    from known, {schema}.inbox_fates($1, ids, $4, $5, $6) order by place";

/// The names of the consumers that remember any id.
pub async fn consumers<R: Runner>(runner: &R) -> Result<Vec<String>, R::Error> {
    runner.values(CONSUMERS, &[]).await
}

/// Each `consumer` that has handled the message with this stored id, and its `handled_at`.
pub async fn handled<R: Runner>(runner: &R, id: &[u8]) -> Result<Vec<Row>, R::Error> {
    let sql = format!(
        "select consumer, handled_at from {{schema}}.inbox where consumer = any ($1) and id = $2
            and not exists (select from ({}) as stored where id = $2 and consumer = inbox.consumer)",
        stored::all()
    );
    runner.rows(&sql, &[&consumers(runner).await?, &id]).await
}

/// For each record, the columns of `inbox_fates`, and the nearest `accepted_time` of a copy with its id.
pub async fn fates<R: Runner>(
    runner: &R,
    consumer: &str,
    (ids, bare_ids): (Vec<&[u8]>, Vec<Option<Vec<u8>>>),
    times: Vec<Option<i64>>,
    window_ms: Option<i64>,
    retention_ms: Option<i64>,
) -> Result<Vec<Row>, R::Error> {
    let params: Params = &[
        &consumer,
        &ids,
        &bare_ids,
        &times,
        &window_ms,
        &retention_ms,
    ];
    runner.rows(FATES, params).await
}
