//! The messages that a rerun has queued, which are stored as if they were set aside.

use oncebox_core::Row;
use uuid::Uuid;

use super::stored::IS_FAILED;
use crate::store::{reruns::requests::IS_QUEUED_BY, runner::Runner};

/// How many are `queued`, `held` behind a failed message of their lane, `failed`, `discarded` and
/// `taken_back`, and whether the rerun is `cancelled`. One snapshot, so that each is in one count.
pub async fn count<R: Runner>(runner: &R, rerun: Uuid) -> Result<Row, R::Error> {
    let sql = format!(
        "select coalesce(sum(waiting) filter (where not held), 0)::bigint as queued,
            coalesce(sum(waiting) filter (where held), 0)::bigint as held, coalesce(sum(failed), 0)::bigint as failed,
            (select count(*) from {{schema}}.inbox_discarded where rerun = $1
                and seq <= (select last_seq from {{schema}}.inbox_rerun where id = $1)) as discarded,
            (select taken_back from {{schema}}.inbox_rerun where id = $1),
            (select cancelled from {{schema}}.inbox_rerun where id = $1)
        from (
            select count(*) filter (where not {IS_FAILED}) as waiting, count(*) filter (where {IS_FAILED}) as failed,
                coalesce('failed' = (
                    select state from {{schema}}.inbox_set_aside as head
                    where (head.consumer, head.lane) = (queued.consumer, queued.lane) and holds order by seq limit 1
                ), false) as held
            from {{schema}}.inbox_set_aside as queued where {IS_QUEUED_BY} group by consumer, lane
        ) as lanes"
    );
    runner.row(&sql, &[&rerun]).await
}

/// Deletes up to 2,000 that wait, and returns how many. It takes the newest first, so that a key's reruns
/// end early and skip none. A locked one is running, and stays.
pub async fn take_back<R: Runner>(runner: &R, rerun: Uuid) -> Result<u64, R::Error> {
    let sql = format!(
        "with removed as (
            delete from {{schema}}.inbox_set_aside where seq = any (array(
                select seq from {{schema}}.inbox_set_aside where {IS_QUEUED_BY} and state = 'waiting'
                order by seq desc limit 2000 for update skip locked))
            returning 1
        ), noted as (
            update {{schema}}.inbox_rerun set cancelled = true, taken_back = taken_back + (select count(*) from removed)
            where id = $1 and exists (select from removed))
        select count(*), {{schema}}.inbox_enter(null, null) from removed"
    );
    Ok(runner.value::<i64>(&sql, &[&rerun]).await?.unsigned_abs())
}
