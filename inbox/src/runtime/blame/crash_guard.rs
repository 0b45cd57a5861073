//! Finding a message that kills the process, at no cost while nothing crashes.
//!
//! After two crashes without progress, a partition's handlers are *watched*: each leaves a mark in
//! Postgres while it runs. A message whose mark outlived a process runs alone from then on, which
//! clears its innocent neighbours. One whose marks pile up is set aside without being run.
//!
//! An outage or a shutdown can leave the same marks as a crash. The process that lives through it
//! remembers which are its own, and takes them back as soon as it can.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{
    error::Error,
    record::{PartitionId, Record},
    store::{
        attempts::{self, Position},
        handle::Store,
        offsets::assignment,
    },
};

/// Knows what this process has written to Postgres that would be read as its crash.
#[derive(Default)]
pub(crate) struct CrashGuard(Mutex<Written>);

#[derive(Default)]
struct Written {
    /// Each with the count that it holds.
    marks: HashMap<Position, i32>,
    /// Assignments that have had no orderly hand-over.
    starts: HashMap<PartitionId, i32>,
}

impl CrashGuard {
    /// How many processes ended while handling `record`.
    pub(crate) async fn crashes(&self, store: &Store, record: &Record) -> Result<i32, Error> {
        self.clear_mark(store, record).await?;
        attempts::unfinished(store, &Position::of(record)).await
    }

    /// Counts one more crash in advance.
    pub(crate) async fn mark(
        &self,
        store: &Store,
        record: &Record,
        crashes: i32,
    ) -> Result<(), Error> {
        // First, since a statement that fails may still have been run.
        self.own_mark(record, crashes + 1);
        attempts::mark(store, &Position::of(record), crashes + 1).await
    }

    /// Makes the mark on `record` this process's to clear.
    pub(crate) fn own_mark(&self, record: &Record, count: i32) {
        self.0.lock().marks.insert(Position::of(record), count);
    }

    /// If this fails, the mark is cleared before it is read again, or when the session ends.
    pub(crate) async fn clear_mark(&self, store: &Store, record: &Record) -> Result<(), Error> {
        self.clear_at(store, &Position::of(record)).await
    }

    /// For when no handler runs.
    pub(crate) async fn clear_marks(&self, store: &Store) -> Result<(), Error> {
        let positions: Vec<_> = self.0.lock().marks.keys().cloned().collect();
        for position in &positions {
            self.clear_at(store, position).await?;
        }
        Ok(())
    }

    /// For when no handler runs and no partition is assigned.
    pub(crate) async fn clear_marks_and_starts(&self, store: &Store) -> Result<(), Error> {
        self.clear_marks(store).await?;
        let starts = self.0.lock().starts.clone();
        for (partition, count) in starts {
            assignment::undo_starts(store, &partition, count).await?;
            self.forget_starts(&partition);
        }
        Ok(())
    }

    pub(crate) fn remember_starts<'a>(&self, partitions: impl Iterator<Item = &'a PartitionId>) {
        let mut written = self.0.lock();
        for id in partitions {
            *written.starts.entry(id.clone()).or_default() += 1;
        }
    }

    pub(crate) fn forget_starts(&self, partition: &PartitionId) {
        self.0.lock().starts.remove(partition);
    }

    async fn clear_at(&self, store: &Store, position: &Position) -> Result<(), Error> {
        let count = self.0.lock().marks.get(position).copied();
        if let Some(count) = count {
            attempts::clear(store, position, count).await?;
            self.0.lock().marks.remove(position);
        }
        Ok(())
    }
}
