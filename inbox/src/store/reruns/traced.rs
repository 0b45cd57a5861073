//! What the tables `inbox_rerun*` tell `trace`.

use oncebox_core::Row;

use crate::store::runner::Runner;

const SEARCHES: &str = "
    select id, requested_at, cancelled, key, message_id, since_ms, until_ms, search.topic, partition, reached, done, problem,
        coalesce(start_offset, 0) as start_offset, coalesce(next_offset, 0) as next_offset, end_offset
    from {schema}.inbox_rerun join {schema}.inbox_rerun_partition as search on id = rerun
    where consumer = $1 and (search.topic, partition) in (select * from unnest($2, $3))
    order by requested_at, id";

/// Each of the consumer's reruns in each of these partitions, oldest first: what it selects, and
/// how far it has searched.
pub async fn searches<R: Runner>(
    runner: &R,
    consumer: &str,
    (topics, partitions): (Vec<&str>, Vec<i32>),
) -> Result<Vec<Row>, R::Error> {
    runner
        .rows(SEARCHES, &[&consumer, &topics, &partitions])
        .await
}
