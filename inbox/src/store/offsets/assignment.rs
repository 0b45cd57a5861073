//! What is written when partitions are assigned. The same statements drop the crash marks and the
//! stops that the new offsets make stale.

use oncebox_core::{Params, Row};
use uuid::Uuid;

use crate::{
    error::Error,
    record::PartitionId,
    store::{
        handle::{SessionStore, Store},
        runner::Runner,
    },
    transaction::Tx,
};

/// The partitions that every statement here is given.
macro_rules! given {
    () => {
        "with given as (
            select * from unnest($2, $3, $4, $5, $6) as g (topic, partition, next_offset, topic_id, partitions)
            where {schema}.inbox_enter($7, 10000)
        )"
    };
}

/// Only a consumer's very first offsets. They count as no start.
const INSERT_FIRST: &str = concat!(
    given!(),
    "insert into {schema}.inbox_offsets (consumer, topic, partition, next_offset, topic_id, first_partitions, first_offset, starts)
    select $1, *, next_offset, 0 from given
    where not exists (select from {schema}.inbox_offsets where consumer = $1)
    order by topic, partition
    on conflict do nothing"
);

/// Turns the offsets of an earlier topic of the same name into gaps, and drops its crash marks.
/// Nobody is ever assigned a partition that the new topic lacks, so those are included.
const RETIRE_EARLIER_TOPICS: &str = concat!(
    given!(),
    ", topics as (
        select topic, topic_id, partitions, array_agg(partition) as assigned from given
        where topic_id <> '00000000-0000-0000-0000-000000000000' group by 1, 2, 3
    ), earlier as (
        select topic, partition, next_offset, partition >= partitions as is_gone,
            coalesce(known.topic_id, '00000000-0000-0000-0000-000000000000') as topic_id
        from {schema}.inbox_offsets as known join topics using (topic)
        where consumer = $1 and known.topic_id is distinct from topics.topic_id
          and (partition >= partitions
               or partition = any(assigned) and known.topic_id <> '00000000-0000-0000-0000-000000000000')
        order by topic, partition for update of known
    ), removed as (
        delete from {schema}.inbox_offsets
        where consumer = $1 and (topic, partition) in (select topic, partition from earlier where is_gone)
    ), renewed as (
        update {schema}.inbox_offsets set starts = 0, first_partitions = 0, first_offset = 0
        where consumer = $1 and (topic, partition) in (select topic, partition from earlier where not is_gone)
    ), unmarked as (
        delete from {schema}.inbox_attempts
        where consumer = $1 and (topic, partition) in (select topic, partition from earlier)
          and topic_id is distinct from '00000000-0000-0000-0000-000000000000'
    ), unstopped as (
        delete from {schema}.inbox_gaps
        where consumer = $1 and (topic, partition) in (select topic, partition from earlier)
          and cause = 'corrupt' and end_offset is null
    )
    insert into {schema}.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset)
    select $1, topic, partition, topic_id, 'recreated', next_offset from earlier
    returning topic, partition, first_offset"
);

/// A partition stays stopped only if it starts at the very place.
const ASSIGN: &str = concat!(
    given!(),
    ", unstopped as (
        delete from {schema}.inbox_gaps as gap using given
        where (gap.consumer, gap.topic, gap.partition) = ($1, given.topic, given.partition)
          and cause = 'corrupt' and end_offset is null and first_offset <> next_offset
    )
    insert into {schema}.inbox_offsets as known (consumer, topic, partition, next_offset, topic_id, first_partitions, first_offset)
    select $1, *, next_offset from given
    on conflict (consumer, topic, partition) do update
    set next_offset = excluded.next_offset, topic_id = excluded.topic_id,
        first_partitions = coalesce(known.first_partitions, excluded.first_partitions),
        first_offset = least(known.first_offset, excluded.next_offset),
        starts = known.starts + 1, forgotten = false
    returning topic, partition,
        greatest(
            case when starts > 2 then next_offset + 1000 end,
            (select max(kafka_offset) + 1 from {schema}.inbox_attempts as mark
             where (mark.consumer, mark.topic, mark.partition) = ($1, known.topic, known.partition)
               and coalesce(mark.topic_id, known.topic_id) = known.topic_id)),
        exists (
            select from {schema}.inbox_gaps as gap
            where (gap.consumer, gap.topic, gap.partition) = ($1, known.topic, known.partition)
              and cause = 'corrupt' and end_offset is null and first_offset = known.next_offset),
        exists (
            select from {schema}.inbox_gaps as gap
            where (gap.consumer, gap.topic, gap.partition) = ($1, known.topic, known.partition)
              and cause in ('recreated', 'truncated')),
        first_offset"
);

/// Where brokers give topics no id, such a partition has left its offset instead of a gap.
const VANISHED: &str = "
    select partition from {schema}.inbox_gaps
    where (consumer, topic) = ($1, $2) and partition >= $3 and cause = 'recreated'
    union
    select partition from {schema}.inbox_offsets_of($1) where topic = $2 and partition >= $3";

const UNDO_STARTS: &str = "
    update {schema}.inbox_offsets set starts = greatest(starts - $4, 0)
    where (consumer, topic, partition) = ($1, $2, $3)";

/// Where some partitions start, as the arrays that the statements take.
#[derive(Default)]
pub(crate) struct StartOffsets<'a> {
    topics: Vec<&'a str>,
    numbers: Vec<i32>,
    offsets: Vec<i64>,
    topic_ids: Vec<Uuid>,
    partition_counts: Vec<i32>,
}

impl<'a> StartOffsets<'a> {
    pub(crate) fn push(
        &mut self,
        (topic, number): &'a PartitionId,
        offset: i64,
        topic_id: Uuid,
        partition_count: i32,
    ) {
        self.topics.push(topic);
        self.numbers.push(*number);
        self.offsets.push(offset);
        self.topic_ids.push(topic_id);
        self.partition_counts.push(partition_count);
    }

    async fn run(
        &self,
        store: &SessionStore,
        tx: Option<&mut Tx<'_>>,
        sql: &str,
    ) -> Result<Vec<Row>, Error> {
        let params: Params = &[
            &store.consumer(),
            &self.topics,
            &self.numbers,
            &self.offsets,
            &self.topic_ids,
            &self.partition_counts,
            &store.server(),
        ];
        store.query_in(tx, sql, params).await
    }
}

/// What Postgres remembers about a partition that is assigned.
pub(crate) struct History {
    pub(crate) partition: PartitionId,
    /// Handlers are watched for crashes up to this offset: after two starts that neither made
    /// progress nor ended in order, or where a mark is left.
    pub(crate) watched_until: i64,
    /// Whether it stays stopped at a corrupt record.
    pub(crate) stopped: bool,
    /// Whether other records have had its offsets.
    pub(crate) offsets_reused: bool,
    /// From where it is known to have been read.
    pub(crate) first_offset: i64,
}

/// Stores where a consumer is to start, unless it has any offset already.
pub(crate) async fn insert_first(
    store: &SessionStore,
    starts: &StartOffsets<'_>,
) -> Result<(), Error> {
    starts.run(store, None, INSERT_FIRST).await.map(drop)
}

/// Returns each partition of an earlier topic, with the offset that it had reached.
pub(crate) async fn retire_earlier_topics(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    starts: &StartOffsets<'_>,
) -> Result<Vec<(PartitionId, i64)>, Error> {
    let rows = starts.run(store, Some(tx), RETIRE_EARLIER_TOPICS).await?;
    let retired = rows
        .iter()
        .map(|row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)));
    retired.collect()
}

/// Stores the offsets, and counts a start for each partition.
pub(crate) async fn assign(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    starts: &StartOffsets<'_>,
) -> Result<Vec<History>, Error> {
    let rows = starts.run(store, Some(tx), ASSIGN).await?;
    let histories = rows.iter().map(|row| {
        Ok(History {
            partition: (row.get(0)?, row.get(1)?),
            watched_until: row.get::<Option<i64>>(2)?.unwrap_or(0),
            stopped: row.get(3)?,
            offsets_reused: row.get(4)?,
            first_offset: row.get(5)?,
        })
    });
    histories.collect()
}

/// The partitions of earlier topics of this name that the present one lacks.
pub(crate) async fn vanished_partitions(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    topic: &str,
    partition_count: i32,
) -> Result<Vec<i32>, Error> {
    let params: Params = &[&store.consumer(), &topic, &partition_count];
    let rows = store.query(tx, VANISHED, params).await?;
    rows.iter().map(|row| Ok(row.get(0)?)).collect()
}

/// Takes back starts that did not end in a crash.
pub(crate) async fn undo_starts(
    store: &Store,
    (topic, number): &PartitionId,
    count: i32,
) -> Result<(), Error> {
    let params: Params = &[&store.consumer(), &topic, number, &count];
    store.rows(UNDO_STARTS, params).await.map(drop)
}
