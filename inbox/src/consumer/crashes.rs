//! Finding a message that kills the process, at no cost while nothing crashes.
//!
//! After two deaths without progress, a partition's handlers are *watched*: each leaves a mark in
//! Postgres while it runs. A message whose mark outlived a process runs alone from then on, which
//! clears its innocent neighbours. One whose marks pile up is set aside without being run.
//!
//! An outage or a shutdown can leave the same traces as a death. The process that lives through it
//! remembers which are its own, and takes them back as soon as it can.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use oncebox_driver::Param;
use uuid::Uuid;

use super::{engine::Engine, notes::PartitionId};
use crate::{Error, message::Record};

/// Deaths during a message's handler, all but the first with no other handler running.
pub(super) const DEATHS_TO_SET_ASIDE: i32 = 3;

/// A mark under another topic id is about the record that had this offset before.
const READ: &str = "select {schema}.inbox_unfinished($1, $2, $3, $4, $5)";
/// A mark must outlive this process, not Postgres, so it need not wait for the disk.
const MARK: &str = "
    insert into {schema}.inbox_attempts (consumer, topic, partition, kafka_offset, topic_id, unfinished)
    values ($1, $2, $3, $4, $5, $6)
    on conflict (consumer, topic, partition, kafka_offset) do update
    set topic_id = $5, unfinished = $6, began_at = now()
    returning set_config('synchronous_commit', 'off', true)";
/// A higher count is the mark of another instance, which has taken the message over.
const CLEAR: &str = "
    select set_config('synchronous_commit', 'off', true)
    from {schema}.inbox_clear_attempt($1, $2, $3, $4, $5, $6)";
const UNDO_STARTS: &str = "
    update {schema}.inbox_offsets set starts = greatest(starts - $4, 0)
    where (consumer, topic, partition) = ($1, $2, $3)";

type Position = (PartitionId, i64, Uuid);

/// What this process has written to Postgres that would be read as its death. It outlives sessions.
#[derive(Default)]
pub(super) struct Traces(Mutex<Written>);

#[derive(Default)]
struct Written {
    /// Each with the count that it holds.
    marks: HashMap<Position, i32>,
    /// Assignments that have had no orderly hand-over.
    starts: HashMap<PartitionId, i32>,
}

impl Engine {
    /// How many processes ended while handling `record`.
    pub(super) async fn deaths(&self, record: &Record) -> Result<i32, Error> {
        let position = position(record);
        self.clear(&position).await?;
        let rows = self.store().statement(READ, &self.at(&position)).await?;
        Ok(rows.first().map(|row| row.get(0)).transpose()?.unwrap_or(0))
    }

    /// Counts one more death in advance.
    pub(super) async fn mark(&self, record: &Record, deaths: i32) -> Result<(), Error> {
        // First, since a statement that fails may still have been run.
        self.own_mark(record, deaths + 1);
        let position = position(record);
        let params = [&self.at(&position)[..], &[Param::Int(Some(deaths + 1))]].concat();
        self.store().statement(MARK, &params).await.map(drop)
    }

    /// Makes the mark on `record` this process's to clear.
    pub(super) fn own_mark(&self, record: &Record, count: i32) {
        self.written().marks.insert(position(record), count);
    }

    /// If this fails, the mark is cleared before it is read again, or when the session ends.
    pub(super) async fn clear_mark(&self, record: &Record) {
        if let Err(error) = self.clear(&position(record)).await {
            self.report_outage(&error);
        }
    }

    /// For when no handler runs.
    pub(super) async fn clear_marks(&self) -> Result<(), Error> {
        let positions: Vec<_> = self.written().marks.keys().cloned().collect();
        for position in &positions {
            self.clear(position).await?;
        }
        Ok(())
    }

    /// For when no handler runs and no partition is assigned.
    pub(super) async fn clear_traces(&self) -> Result<(), Error> {
        self.clear_marks().await?;
        let starts = self.written().starts.clone();
        for (id, count) in starts {
            let params = [
                self.records().consumer(),
                Param::Text(Some(&id.0)),
                Param::Int(Some(id.1)),
                Param::Int(Some(count)),
            ];
            self.store().statement(UNDO_STARTS, &params).await?;
            self.forget_starts(&id);
        }
        Ok(())
    }

    pub(super) fn remember_starts<'a>(&self, partitions: impl Iterator<Item = &'a PartitionId>) {
        let mut written = self.written();
        for id in partitions {
            *written.starts.entry(id.clone()).or_default() += 1;
        }
    }

    pub(super) fn forget_starts(&self, partition: &PartitionId) {
        self.written().starts.remove(partition);
    }

    async fn clear(&self, position: &Position) -> Result<(), Error> {
        let count = self.written().marks.get(position).copied();
        if count.is_some() {
            let params = [&self.at(position)[..], &[Param::Int(count)]].concat();
            self.store().statement(CLEAR, &params).await?;
            self.written().marks.remove(position);
        }
        Ok(())
    }

    fn written(&self) -> MutexGuard<'_, Written> {
        let Traces(written) = &self.definition.traces;
        written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn at<'a>(&'a self, ((topic, partition), offset, topic_id): &'a Position) -> [Param<'a>; 5] {
        [
            self.records().consumer(),
            Param::Text(Some(topic)),
            Param::Int(Some(*partition)),
            Param::BigInt(Some(*offset)),
            Param::Uuid(*topic_id),
        ]
    }
}

fn position(record: &Record) -> Position {
    (
        (record.topic.to_string(), record.partition),
        record.offset,
        record.topic_id,
    )
}
