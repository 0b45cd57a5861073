//! What is written to Postgres when partitions are assigned.

use std::collections::HashMap;

use oncebox_driver::{Param, Row};
use uuid::Uuid;

use super::{
    continuity::{Cause, Gap},
    engine::Engine,
    notes::PartitionId,
    partition::{Flow, Partition},
    placement::{Start, Topic},
};
use crate::{Error, inbox::PATIENCE};

/// The partitions that every statement here is given.
macro_rules! given {
    () => {
        "with given as (
            select * from unnest($2, $3, $4, $5, $6) as g (topic, partition, next_offset, topic_id, partitions)
            where {schema}.inbox_enter($7, 10000)
        )"
    };
}

/// Only a consumer's very first notes. They count as no start.
const BEGIN: &str = concat!(
    given!(),
    "insert into {schema}.inbox_offsets (consumer, topic, partition, next_offset, topic_id, first_partitions, starts)
    select $1, *, 0 from given
    where not exists (select from {schema}.inbox_offsets where consumer = $1)
    order by topic, partition
    on conflict do nothing"
);

/// Turns the notes about an earlier topic of the same name into gaps, and drops its crash marks.
/// Nobody is ever assigned a partition that the new topic lacks, so those are included.
const RETIRE: &str = concat!(
    given!(),
    ", topics as (
        select topic, topic_id, partitions, array_agg(partition) as assigned from given
        where topic_id <> '00000000-0000-0000-0000-000000000000' group by 1, 2, 3
    ), earlier as (
        select topic, partition, next_offset, partition >= partitions as is_gone,
            coalesce(note.topic_id, '00000000-0000-0000-0000-000000000000') as topic_id
        from {schema}.inbox_offsets as note join topics using (topic)
        where consumer = $1 and note.topic_id is distinct from topics.topic_id
          and (partition >= partitions
               or partition = any(assigned) and note.topic_id <> '00000000-0000-0000-0000-000000000000')
        order by topic, partition for update of note
    ), removed as (
        delete from {schema}.inbox_offsets
        where consumer = $1 and (topic, partition) in (select topic, partition from earlier where is_gone)
    ), renewed as (
        update {schema}.inbox_offsets set starts = 0, first_partitions = 0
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

/// A partition stays stopped only if it starts at the very place. Returns:
/// - the offset up to which handlers are watched for crashes, if they are: after two starts that
///   neither made progress nor ended in order, or where a mark is left;
/// - whether it stays stopped;
/// - whether other records have had its offsets.
const OPEN: &str = concat!(
    given!(),
    ", unstopped as (
        delete from {schema}.inbox_gaps as gap using given
        where (gap.consumer, gap.topic, gap.partition) = ($1, given.topic, given.partition)
          and cause = 'corrupt' and end_offset is null and first_offset <> next_offset
    )
    insert into {schema}.inbox_offsets as note (consumer, topic, partition, next_offset, topic_id, first_partitions)
    select $1, * from given
    on conflict (consumer, topic, partition) do update
    set next_offset = excluded.next_offset, topic_id = excluded.topic_id,
        first_partitions = coalesce(note.first_partitions, excluded.first_partitions),
        starts = note.starts + 1, forgotten = false
    returning topic, partition,
        greatest(
            case when starts > 2 then next_offset + 1000 end,
            (select max(kafka_offset) + 1 from {schema}.inbox_attempts as mark
             where (mark.consumer, mark.topic, mark.partition) = ($1, note.topic, note.partition)
               and coalesce(mark.topic_id, note.topic_id) = note.topic_id)),
        exists (
            select from {schema}.inbox_gaps as gap
            where (gap.consumer, gap.topic, gap.partition) = ($1, note.topic, note.partition)
              and cause = 'corrupt' and end_offset is null and first_offset = note.next_offset),
        exists (
            select from {schema}.inbox_gaps as gap
            where (gap.consumer, gap.topic, gap.partition) = ($1, note.topic, note.partition)
              and cause in ('recreated', 'truncated'))"
);

pub(super) type Starts = HashMap<PartitionId, (Topic, Start)>;

/// [`Starts`] as the arrays that the statements take.
#[derive(Default)]
struct Columns<'a> {
    topics: Vec<&'a str>,
    numbers: Vec<Option<i32>>,
    offsets: Vec<Option<i64>>,
    topic_ids: Vec<Uuid>,
    partitions: Vec<Option<i32>>,
}

impl<'a> Columns<'a> {
    fn of(starts: &'a Starts) -> Self {
        let mut columns = Self::default();
        for ((name, number), (topic, start)) in starts {
            columns.topics.push(name);
            columns.numbers.push(Some(*number));
            columns.offsets.push(Some(start.offset));
            columns.topic_ids.push(topic.id);
            columns.partitions.push(Some(topic.partitions));
        }
        columns
    }

    fn params(&'a self, engine: &'a Engine) -> [Param<'a>; 7] {
        [
            engine.records().consumer(),
            Param::Texts(&self.topics),
            Param::Ints(&self.numbers),
            Param::BigInts(&self.offsets),
            Param::Uuids(&self.topic_ids),
            Param::Ints(&self.partitions),
            engine.server(),
        ]
    }
}

impl Engine {
    /// Notes where a consumer that has no notes yet is to start.
    pub(super) async fn note_first(&self, starts: &Starts) -> Result<(), Error> {
        let columns = Columns::of(starts);
        let params = columns.params(self);
        self.store().statement(BEGIN, &params).await.map(drop)
    }

    /// Notes where newly assigned partitions start, together with the gaps that this leaves.
    pub(super) async fn open_partitions(&self, starts: &Starts) -> Result<Vec<Partition>, Error> {
        self.remember_starts(starts.keys());
        let columns = Columns::of(starts);
        let (mut gaps, opened) = self
            .store()
            .pool
            .transaction(PATIENCE, async |tx| {
                let params = columns.params(self);
                let mut gaps = Vec::new();
                for row in self.query(tx, RETIRE, &params).await? {
                    let gap = Gap {
                        cause: Cause::Recreated,
                        first: row.get(2)?,
                        end: None,
                    };
                    gaps.push(((row.get::<String>(0)?, row.get(1)?), gap));
                }
                for (id, (topic, start)) in starts {
                    if !start.skipped.is_empty() {
                        let gap = Gap {
                            cause: Cause::Skipped,
                            first: start.skipped.start,
                            end: Some(start.skipped.end),
                        };
                        self.record_gap(tx, (&id.0, id.1), topic.id, gap).await?;
                        gaps.push((id.clone(), gap));
                    }
                }
                Ok((gaps, self.query(tx, OPEN, &params).await?))
            })
            .await?;
        let partitions = opened.iter().map(|row| partition(row, starts));
        let partitions = partitions.collect::<Result<Vec<_>, _>>()?;
        for stopped in partitions.iter().filter(|p| p.flow == Flow::Stopped) {
            let gap = Gap {
                cause: Cause::Corrupt,
                first: stopped.noted,
                end: None,
            };
            gaps.push(((stopped.topic.to_string(), stopped.number), gap));
        }
        for ((topic, number), gap) in gaps {
            self.announce_gap(&topic, number, gap);
        }
        Ok(partitions)
    }
}

fn partition(row: &Row, starts: &Starts) -> Result<Partition, Error> {
    let id: PartitionId = (row.get(0)?, row.get(1)?);
    let (topic, start) = &starts[&id];
    let watched_until = row.get::<Option<i64>>(2)?.unwrap_or(0);
    let mut partition = Partition::new(id.0.as_str().into(), id.1, start.offset, watched_until);
    if row.get(3)? {
        partition.flow = Flow::Stopped;
    }
    let continuity = &mut partition.continuity;
    continuity.restart_at(start.offset, start.epoch);
    continuity.topic_id = topic.id;
    continuity.handled_until = start.handled_until;
    continuity.offsets_reused = row.get(4)?;
    Ok(partition)
}
