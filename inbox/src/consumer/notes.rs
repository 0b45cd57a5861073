//! The consumer's statements on the table of offsets.

use std::{collections::HashMap, sync::Arc, time::Instant};

use oncebox_driver::Param;
use uuid::Uuid;

use super::{continuity::Gap, engine::Engine, partition::Partition};
use crate::{
    Error, ErrorKind,
    inbox::{PATIENCE, millis},
};

const READ: &str = "
    select topic, partition, next_offset, topic_id, first_partitions from {schema}.inbox_offsets_of($1)";

const STILL_READ: &str = "
    update {schema}.inbox_offsets set forgotten = false
    where consumer = $1 and topic = any($2) and forgotten";

/// Skips a row that is behind what this session noted before, or that is about another topic by now.
/// Only a truncation takes a session's own offset back.
const ADVANCE: &str = "select 1 from {schema}.inbox_advance($1, $2, $3, $4, $5, $6, $7, $8, $9)";

pub(super) type PartitionId = (String, i32);

/// A place in a partition, as Postgres holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Note {
    pub(super) next_offset: i64,
    /// Nil if the brokers give topics no id.
    pub(super) topic_id: Uuid,
    /// The topic's partitions from this number on are younger than the consumer's first start.
    pub(super) first_partitions: Option<i32>,
}

/// A partition's progress since its last note.
#[derive(Clone)]
pub(super) struct Advance {
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    pub(super) next_offset: i64,
    /// The leader epoch of the record before `next_offset`.
    pub(super) epoch: Option<i32>,
    topic_id: Uuid,
    noted: i64,
    pub(super) caught_up_at: Option<Instant>,
    /// Written in the same transaction, so that no note ever passes a gap that is not on record.
    pub(super) gaps: Vec<Gap>,
}

impl Advance {
    pub(super) fn of(partition: &Partition) -> Self {
        let (next_offset, continuity) = (partition.offsets.committable(), &partition.continuity);
        Self {
            topic: partition.topic.clone(),
            partition: partition.number,
            next_offset,
            epoch: continuity.epoch_below(next_offset),
            topic_id: continuity.topic_id,
            gaps: continuity.gaps.clone(),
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
                    first_partitions: row.get(4)?,
                },
            );
        }
        Ok(notes)
    }

    /// Takes back an operator's word that one of this consumer's topics is no longer read.
    pub(super) async fn note_topics_read(&self) -> Result<(), Error> {
        let topics: Vec<_> = self.settings().topics.iter().map(String::as_str).collect();
        let params = [self.records().consumer(), Param::Texts(&topics)];
        self.store().statement(STILL_READ, &params).await.map(drop)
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
        let topic_ids: Vec<_> = advances.iter().map(|advance| advance.topic_id).collect();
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
                    Param::Uuids(&topic_ids),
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
                        "the offsets noted in Postgres went backwards, or are about another topic",
                    ));
                }
                for advance in advances {
                    for gap in &advance.gaps {
                        let partition = (&*advance.topic, advance.partition);
                        self.record_gap(tx, partition, advance.topic_id, *gap)
                            .await?;
                    }
                }
                Ok(())
            })
            .await?;
        for advance in advances {
            for gap in &advance.gaps {
                self.announce_gap(&advance.topic, advance.partition, *gap);
            }
            if leaving {
                self.forget_starts(&(advance.topic.to_string(), advance.partition));
            }
        }
        Ok(())
    }
}
