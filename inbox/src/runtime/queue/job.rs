//! The unit of work: some messages for one transaction, and what one step made of them.

use std::{sync::Arc, time::Duration};

use super::partition::Load;
use crate::{
    record::Record,
    runtime::{blame::decide::Tries, report::activity::Failing},
    store::set_aside::row::AsideRow,
};

/// One assignment of one partition. A job from an earlier one finds it gone.
pub(crate) type AssignmentId = u64;
/// Two keys with one hash only wait for each other.
pub(super) type LaneId = (AssignmentId, u64);

/// A message, and what is known about it between its attempts.
pub(crate) struct Entry {
    pub(crate) record: Arc<Record>,
    /// Its row, if it is set aside.
    pub(crate) row: Option<AsideRow>,
    /// Whether `record` is only its place, and must be read from that row before it runs.
    pub(crate) is_unloaded: bool,
    pub(crate) tries: Tries,
    /// Read once, so that a suspect goes on running alone after its mark is cleared.
    pub(crate) crashes: Option<i32>,
    pub(crate) failing: Option<Arc<Failing>>,
    /// In the buffer, the largest batch that it may be part of.
    pub(crate) batch_limit: usize,
    pub(super) lane: LaneId,
    pub(super) arrival: u64,
}

impl Entry {
    pub(crate) fn new(record: Arc<Record>, row: Option<AsideRow>) -> Self {
        Self {
            record,
            row,
            is_unloaded: false,
            tries: Tries::default(),
            crashes: None,
            failing: None,
            batch_limit: 1,
            lane: LaneId::default(),
            arrival: 0,
        }
    }

    /// Frees the contents of a set-aside message if they have more than `most_bytes`.
    pub(crate) fn unload_above(&mut self, most_bytes: usize) {
        if Load::of(&self.record).bytes > most_bytes {
            self.is_unloaded = true;
            self.record = Arc::new(Record {
                topic: self.record.topic.clone(),
                partition: self.record.partition,
                ..Record::default()
            });
        }
    }
}

/// Messages for one transaction, oldest first. Its failures are noted on the first.
#[derive(Default)]
pub(crate) struct Job {
    pub(crate) entries: Vec<Entry>,
    /// Whether it leaves a mark while it runs, in case it kills the process.
    pub(crate) watched: bool,
    /// The buffer's lanes that it holds.
    pub(super) lanes: Vec<LaneId>,
}

impl Job {
    /// Set-aside messages are always watched: no offset would show that one keeps killing the process.
    pub(crate) fn of_set_aside(entries: Vec<Entry>) -> Self {
        Self {
            entries,
            watched: true,
            lanes: Vec::new(),
        }
    }
}

/// What a queue is to do with a job that comes back.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// The messages are durable: handled, duplicates, or set aside.
    Done,
    /// A set-aside message is no longer this instance's to run.
    Gone,
    Again(Duration),
    Outage(Duration),
    Split,
    /// Nothing was tried, since the consumer was paused.
    Later,
}
