//! The consumer's statements on the table of offsets.

use std::{collections::HashMap, sync::Arc, time::Instant};

use oncebox_driver::Param;

use super::{board::Partition, engine::Engine};
use crate::{
    Error, ErrorKind, Isolation,
    inbox::{PATIENCE, millis},
};

const READ: &str = "
    select topic, partition, next_offset, message_time from {schema}.inbox_offsets where consumer = $1";

/// Returns the offset up to which handlers are watched for crashes, if they are: after two starts
/// that neither made progress nor ended in order, or where a mark is left.
const OPEN: &str = "
    insert into {schema}.inbox_offsets as note (consumer, topic, partition, next_offset)
    select $1, * from unnest($2, $3, $4) where {schema}.inbox_enter($5, null)
    on conflict (consumer, topic, partition) do update
    set next_offset = excluded.next_offset, starts = note.starts + 1,
        caught_up_at = least(note.caught_up_at, now())
    returning topic, partition, greatest(
        case when starts > 2 then next_offset + 1000 end,
        (select max(kafka_offset) + 1 from {schema}.inbox_attempts as mark
         where (mark.consumer, mark.topic, mark.partition) = ($1, note.topic, note.partition)))";

/// Skips a row that is behind what this session noted before: the database went back in time.
const ADVANCE: &str = "
    update {schema}.inbox_offsets as note
    set next_offset = greatest(note.next_offset, new.next_offset),
        message_time = coalesce(new.message_time, note.message_time),
        starts = case when $8 then 0 when new.next_offset > note.next_offset then 1 else note.starts end,
        caught_up_at = greatest(note.caught_up_at, now() - new.caught_up_ms_ago * interval '1 ms')
    from unnest($2, $3, $4, $5, $6, $7)
        as new (topic, partition, next_offset, noted, message_time, caught_up_ms_ago)
    where (note.consumer, note.topic, note.partition) = ($1, new.topic, new.partition)
      and note.next_offset >= new.noted and {schema}.inbox_enter($9, 10000)
    returning 1";

pub(super) type PartitionId = (String, i32);

/// What Postgres holds for a partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct Note {
    pub(super) next_offset: i64,
    pub(super) message_time: Option<i64>,
}

/// A partition's progress since its last note.
#[derive(Clone)]
pub(super) struct Advance {
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) next_offset: i64,
    noted: i64,
    message_time: Option<i64>,
    pub(super) caught_up_at: Option<Instant>,
}

impl Advance {
    pub(super) fn of(partition: &Partition) -> Self {
        Self {
            topic: partition.topic.clone(),
            partition: partition.number,
            next_offset: partition.offsets.committable(),
            noted: partition.noted,
            message_time: partition.last_time,
            caught_up_at: None,
        }
    }
}

impl Engine {
    pub(super) async fn read_notes(&self) -> Result<HashMap<PartitionId, Note>, Error> {
        let mut notes = HashMap::new();
        for row in self
            .store()
            .statement(READ, &[self.records().consumer()])
            .await?
        {
            notes.insert(
                (row.get(0)?, row.get(1)?),
                Note {
                    next_offset: row.get(2)?,
                    message_time: row.get(3)?,
                },
            );
        }
        Ok(notes)
    }

    /// Notes where newly assigned partitions start.
    pub(super) async fn open_partitions(
        &self,
        starts: &HashMap<PartitionId, i64>,
    ) -> Result<Vec<Partition>, Error> {
        let topics: Vec<_> = starts.keys().map(|(topic, _)| topic.as_str()).collect();
        let numbers: Vec<_> = starts.keys().map(|(_, number)| Some(*number)).collect();
        let offsets: Vec<_> = starts.values().copied().map(Some).collect();
        let params = [
            self.records().consumer(),
            Param::Texts(&topics),
            Param::Ints(&numbers),
            Param::BigInts(&offsets),
            self.server(),
        ];
        let mut partitions = Vec::new();
        for row in self.store().statement(OPEN, &params).await? {
            let id: PartitionId = (row.get(0)?, row.get(1)?);
            let watched_until = row.get::<Option<i64>>(2)?.unwrap_or(0);
            partitions.push(Partition::new(
                id.0.as_str().into(),
                id.1,
                starts[&id],
                watched_until,
            ));
        }
        Ok(partitions)
    }

    /// Notes all of `advances` or none. `leaving` marks an orderly hand-over.
    pub(super) async fn note(&self, advances: &[Advance], leaving: bool) -> Result<(), Error> {
        if self.history_changed.is_cancelled() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "this session's progress may have been lost",
            ));
        }
        let topics: Vec<_> = advances.iter().map(|advance| &*advance.topic).collect();
        let numbers: Vec<_> = advances
            .iter()
            .map(|advance| Some(advance.partition))
            .collect();
        let column =
            |read: fn(&Advance) -> Option<i64>| advances.iter().map(read).collect::<Vec<_>>();
        let (next, noted) = (
            column(|advance| Some(advance.next_offset)),
            column(|advance| Some(advance.noted)),
        );
        let times = column(|advance| advance.message_time);
        self.store()
            .pool
            .transaction(Some(Isolation::ReadCommitted), Some(PATIENCE), async |tx| {
                // Measured after `now()` was fixed, so the error is on the early side.
                let ages = column(|advance| Some(millis(advance.caught_up_at?.elapsed())));
                let params = [
                    self.records().consumer(),
                    Param::Texts(&topics),
                    Param::Ints(&numbers),
                    Param::BigInts(&next),
                    Param::BigInts(&noted),
                    Param::BigInts(&times),
                    Param::BigInts(&ages),
                    Param::Bool(leaving),
                    self.server(),
                ];
                if self.query(tx, ADVANCE, &params).await?.len() < advances.len() {
                    self.history_changed.cancel();
                    return Err(Error::new(
                        ErrorKind::Unavailable,
                        "the offsets noted in Postgres went backwards",
                    ));
                }
                Ok(())
            })
            .await
    }
}
