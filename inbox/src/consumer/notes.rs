//! The consumer's statements on the table of offsets.

use std::{collections::HashMap, sync::Arc, time::Instant};

use oncebox_driver::{Param, Row};
use uuid::Uuid;

use super::{board::Partition, engine::Engine};
use crate::{
    Error, ErrorKind,
    inbox::{PATIENCE, millis},
};

const READ: &str = "
    select topic, partition, next_offset, topic_id from {schema}.inbox_offsets where consumer = $1";

/// Only a consumer's very first notes. They count as no start.
const BEGIN: &str = "
    insert into {schema}.inbox_offsets (consumer, topic, partition, next_offset, topic_id, starts)
    select $1, topic, partition, next_offset, topic_id, 0
    from unnest($2, $3, $4, $5) as new (topic, partition, next_offset, topic_id)
    where {schema}.inbox_enter($6, null)
      and not exists (select from {schema}.inbox_offsets where consumer = $1)
    order by topic, partition
    on conflict do nothing";

const STILL_READ: &str = "
    update {schema}.inbox_offsets set forgotten = false
    where consumer = $1 and topic = any($2) and forgotten";

/// Returns the offset up to which handlers are watched for crashes, if they are: after two starts
/// that neither made progress nor ended in order, or where a mark is left.
const OPEN: &str = "
    insert into {schema}.inbox_offsets as note (consumer, topic, partition, next_offset, topic_id)
    select $1, * from unnest($2, $3, $4, $5) where {schema}.inbox_enter($6, null)
    on conflict (consumer, topic, partition) do update
    set next_offset = excluded.next_offset, topic_id = excluded.topic_id,
        starts = note.starts + 1, forgotten = false
    returning topic, partition, greatest(
        case when starts > 2 then next_offset + 1000 end,
        (select max(kafka_offset) + 1 from {schema}.inbox_attempts as mark
         where (mark.consumer, mark.topic, mark.partition) = ($1, note.topic, note.partition)))";

/// Skips a row that is behind what this session noted before: the database went back in time.
const ADVANCE: &str = "
    update {schema}.inbox_offsets as note
    set next_offset = greatest(note.next_offset, new.next_offset),
        starts = case when $7 then 0 when new.next_offset > note.next_offset then 1 else note.starts end,
        caught_up_at = greatest(note.caught_up_at, now() - new.caught_up_ms_ago * interval '1 ms')
    from unnest($2, $3, $4, $5, $6)
        as new (topic, partition, next_offset, noted, caught_up_ms_ago)
    where (note.consumer, note.topic, note.partition) = ($1, new.topic, new.partition)
      and note.next_offset >= new.noted and {schema}.inbox_enter($8, 10000)
    returning 1";

pub(super) type PartitionId = (String, i32);

/// A place in a partition, as Postgres holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Note {
    pub(super) next_offset: i64,
    /// Nil if the brokers give topics no id.
    pub(super) topic_id: Uuid,
}

/// A partition's progress since its last note.
#[derive(Clone)]
pub(super) struct Advance {
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) next_offset: i64,
    noted: i64,
    pub(super) caught_up_at: Option<Instant>,
}

impl Advance {
    pub(super) fn of(partition: &Partition) -> Self {
        Self {
            topic: partition.topic.clone(),
            partition: partition.number,
            next_offset: partition.offsets.committable(),
            noted: partition.noted,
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
                    topic_id: row.get::<Option<Uuid>>(3)?.unwrap_or_default(),
                },
            );
        }
        Ok(notes)
    }

    /// Notes where a consumer that has no notes yet is to start.
    pub(super) async fn note_first(
        &self,
        starts: &HashMap<PartitionId, Note>,
    ) -> Result<(), Error> {
        self.write_notes(BEGIN, starts).await.map(drop)
    }

    /// Takes back an operator's word that one of this consumer's topics is no longer read.
    pub(super) async fn note_topics_read(&self) -> Result<(), Error> {
        let topics: Vec<_> = self.settings().topics.iter().map(String::as_str).collect();
        let params = [self.records().consumer(), Param::Texts(&topics)];
        self.store().statement(STILL_READ, &params).await.map(drop)
    }

    async fn write_notes(
        &self,
        sql: &str,
        notes: &HashMap<PartitionId, Note>,
    ) -> Result<Vec<Row>, Error> {
        let topics: Vec<_> = notes.keys().map(|(topic, _)| topic.as_str()).collect();
        let numbers: Vec<_> = notes.keys().map(|(_, number)| Some(*number)).collect();
        let offsets: Vec<_> = notes.values().map(|note| Some(note.next_offset)).collect();
        let topic_ids: Vec<_> = notes.values().map(|note| note.topic_id).collect();
        let params = [
            self.records().consumer(),
            Param::Texts(&topics),
            Param::Ints(&numbers),
            Param::BigInts(&offsets),
            Param::Uuids(&topic_ids),
            self.server(),
        ];
        self.store().statement(sql, &params).await
    }

    /// Notes where newly assigned partitions start.
    pub(super) async fn open_partitions(
        &self,
        starts: &HashMap<PartitionId, Note>,
    ) -> Result<Vec<Partition>, Error> {
        self.remember_starts(starts.keys());
        let mut partitions = Vec::new();
        for row in self.write_notes(OPEN, starts).await? {
            let id: PartitionId = (row.get(0)?, row.get(1)?);
            let watched_until = row.get::<Option<i64>>(2)?.unwrap_or(0);
            partitions.push(Partition::new(
                id.0.as_str().into(),
                id.1,
                starts[&id].next_offset,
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
        self.store()
            .pool
            .transaction(PATIENCE, async |tx| {
                // Measured after `now()` was fixed, so the error is on the early side.
                let ages = column(|advance| Some(millis(advance.caught_up_at?.elapsed())));
                let params = [
                    self.records().consumer(),
                    Param::Texts(&topics),
                    Param::Ints(&numbers),
                    Param::BigInts(&next),
                    Param::BigInts(&noted),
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
            .await?;
        if leaving {
            for advance in advances {
                self.forget_starts(&(advance.topic.to_string(), advance.partition));
            }
        }
        Ok(())
    }
}
