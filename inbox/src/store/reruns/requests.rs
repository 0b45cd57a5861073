//! An operator's side of the tables `inbox_rerun*`: watching a rerun, and ending it.

use oncebox_core::Row;
use uuid::Uuid;

use crate::store::runner::Runner;

/// Each partition that a rerun has yet to search to its end, with the rerun's own columns.
pub(in crate::store) const OPEN_SEARCHES: &str = "
    {schema}.inbox_rerun_partition as search join {schema}.inbox_rerun on id = rerun and not done";

/// Whether a set-aside message was queued by the rerun in `$1`. The range of `seq` lets
/// Postgres use the primary key, since `rerun` has no index.
pub(in crate::store) const IS_QUEUED_BY: &str = "rerun = $1
    and seq between (select first_seq from {schema}.inbox_rerun where id = $1)
    and (select last_seq from {schema}.inbox_rerun where id = $1)";

/// Whether a rerun's search has `finished`, and the `count` of its messages. The caller
/// appends `where rerun = …`.
pub(in crate::store) const OUTCOME: &str = "
    select bool_and(done) as finished, sum(
        coalesce((verdicts ->> 'handled')::bigint, 0) + coalesce((verdicts ->> 'forgotten')::bigint, 0)
    )::bigint as count
    from {schema}.inbox_rerun_partition";

const READ: &str = "
    select * from {schema}.inbox_rerun where id = $1 and consumer = $2";

const PARTITIONS: &str = "
    select topic, partition, done, gone, problem, verdicts::text,
        greatest(next_offset - start_offset, 0) as searched,
        greatest(coalesce(end_offset - start_offset, reached - first_offset), 0) as total
    from {schema}.inbox_rerun_partition where rerun = $1 order by 1, 2";

const ACKNOWLEDGE: &str =
    "update {schema}.inbox_rerun set acknowledged = true where id = $1 and consumer = $2";

/// It locks the rerun's row first, as a step of the search does, and so waits for a running step.
/// A rerun whose search had ended does not count as cancelled for this.
const END_SEARCH: &str = "
    with ended as (
        update {schema}.inbox_rerun_partition set done = true, problem = null
        where rerun = (select id from {schema}.inbox_rerun where id = $1 for update) and not done returning 1)
    update {schema}.inbox_rerun set acknowledged = true, cancelled = cancelled or exists (select from ended)
    where id = $1 returning exists (select from ended), {schema}.inbox_enter(null, null)";

pub async fn read<R: Runner>(
    runner: &R,
    consumer: &str,
    id: Uuid,
) -> Result<Option<Row>, R::Error> {
    Ok(runner.rows(READ, &[&id, &consumer]).await?.pop())
}

/// How far the search has come in each partition.
pub async fn partitions<R: Runner>(runner: &R, id: Uuid) -> Result<Vec<Row>, R::Error> {
    runner.rows(PARTITIONS, &[&id]).await
}

/// The `consumer` and `id` of each rerun that has records to search.
pub async fn searching<R: Runner>(runner: &R) -> Result<Vec<Row>, R::Error> {
    let sql = format!("select distinct consumer, id from {OPEN_SEARCHES}");
    runner.rows(&sql, &[]).await
}

pub async fn acknowledge<R: Runner>(runner: &R, consumer: &str, id: Uuid) -> Result<(), R::Error> {
    runner.rows(ACKNOWLEDGE, &[&id, &consumer]).await.map(drop)
}

/// Returns whether it had anything left to search.
pub async fn end_search<R: Runner>(runner: &R, id: Uuid) -> Result<bool, R::Error> {
    runner.value(END_SEARCH, &[&id]).await
}
