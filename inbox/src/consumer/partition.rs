//! One assigned partition: how far it is read, handled and noted.

use std::sync::Arc;

use super::{
    continuity::{Cause, Continuity},
    offsets::{Load, Offsets},
};

/// Whether a partition is being read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flow {
    /// The client must first be moved to the next offset. What it delivers until then is dropped.
    Seeking,
    Reading,
    /// Paused until the buffer has room.
    Full,
    /// The record at the next offset is corrupt.
    Stopped,
}

impl Flow {
    /// Whether the client's position can be trusted.
    pub(super) fn is_in_step(self) -> bool {
        matches!(self, Self::Reading | Self::Full)
    }
}

pub(super) struct Partition {
    pub(super) topic: Arc<str>,
    pub(super) number: i32,
    pub(super) flow: Flow,
    pub(super) offsets: Offsets,
    pub(super) continuity: Continuity,
    /// The offset that Postgres is known to hold.
    pub(super) noted: i64,
    /// The offset that the consumer group is known to hold.
    pub(super) committed: Option<i64>,
    /// Handlers are watched for crashes until `noted` reaches this.
    pub(super) watched_until: i64,
    pub(super) load: Load,
}

impl Partition {
    pub(super) fn new(topic: Arc<str>, number: i32, start: i64, watched_until: i64) -> Self {
        Self {
            topic,
            number,
            flow: Flow::Seeking,
            offsets: Offsets::starting_at(start),
            continuity: Continuity::default(),
            noted: start,
            committed: None,
            watched_until,
            load: Load::default(),
        }
    }

    /// Takes note of a record that is about to go on the board.
    pub(super) fn expect(&mut self, offset: i64, epoch: Option<i32>) {
        if self.continuity.received(self.offsets.next(), offset, epoch) {
            self.offsets.rewind_to(offset);
        } else {
            self.offsets.skipped_to(offset);
        }
    }

    /// No record will come below `position`.
    pub(super) fn pass_to(&mut self, position: i64) {
        self.continuity.passed(self.offsets.next(), position);
        self.offsets.skipped_to(position);
    }

    pub(super) fn saw_log_start(&mut self, offset: i64) {
        self.continuity.log_start = self.continuity.log_start.max(offset);
    }

    /// The log had `reached` an offset, and now runs only from `start` to `end`.
    pub(super) fn shrunk(&mut self, start: i64, end: i64, reached: i64) {
        let next = self.offsets.next();
        if end < self.offsets.committable() {
            // Given an epoch, the broker leads the client back to where the two logs part.
            let epoch = self.continuity.epoch_below(next);
            let offset = if epoch.is_some() { end } else { start };
            self.continuity.truncated(next, offset, epoch);
            self.offsets.rewind_to(offset);
            if self.flow.is_in_step() {
                self.flow = Flow::Seeking;
            }
        } else if end.max(next) < reached.min(self.continuity.log_end) {
            self.continuity
                .add(Cause::Truncated, end.max(next), Some(reached));
        }
    }

    pub(super) fn stop(&mut self) {
        self.flow = Flow::Stopped;
        self.continuity
            .add(Cause::Corrupt, self.offsets.next(), None);
    }

    /// Ends a stop, and passes what lies below `offset`.
    pub(super) fn go_on_at(&mut self, offset: i64) {
        let next = self.offsets.next();
        if offset > next {
            self.continuity.add(Cause::Corrupt, next, Some(offset));
            self.continuity.passed_unread(offset - 1);
            self.offsets.skipped_to(offset);
        }
        self.flow = Flow::Seeking;
    }
}
