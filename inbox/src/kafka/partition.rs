//! What the member knows about one assigned partition, and how that changes as it is read.

use super::continuity::Continuity;
use crate::{runtime, store::gaps::Cause};

pub(super) type Partition = runtime::Partition<ReadState>;
pub(super) type Session = runtime::Session<ReadState>;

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

pub(crate) struct ReadState {
    pub(super) flow: Flow,
    pub(super) continuity: Continuity,
    /// The offset that the consumer group is known to hold.
    pub(super) committed: Option<i64>,
}

impl Partition {
    /// Takes note of a record that is about to go into the buffer.
    pub(super) fn expect(&mut self, offset: i64, epoch: Option<i32>) {
        if self
            .source
            .continuity
            .received(self.offsets.next(), offset, epoch)
        {
            self.offsets.rewind_to(offset);
        } else {
            self.offsets.skipped_to(offset);
        }
    }

    /// No record will come below `position`.
    pub(super) fn pass_to(&mut self, position: i64) {
        self.source.continuity.passed(self.offsets.next(), position);
        self.offsets.skipped_to(position);
    }

    pub(super) fn saw_log_start(&mut self, offset: i64) {
        self.source.continuity.log_start = self.source.continuity.log_start.max(offset);
    }

    /// The log had `reached` an offset, and now runs only from `start` to `end`.
    pub(super) fn shrunk(&mut self, start: i64, end: i64, reached: i64) {
        let next = self.offsets.next();
        if end < self.offsets.committable() {
            // Given an epoch, the broker leads the client back to where the two logs part.
            let epoch = self.source.continuity.epoch_below(next);
            let offset = if epoch.is_some() { end } else { start };
            self.source.continuity.truncated(next, offset, epoch);
            self.offsets.rewind_to(offset);
            if self.source.flow.is_in_step() {
                self.source.flow = Flow::Seeking;
            }
        } else if end.max(next) < reached.min(self.source.continuity.log_end) {
            self.source
                .continuity
                .add(Cause::Truncated, end.max(next), Some(reached));
        }
    }

    /// A truncation may have been found during the wait for room, and then the seek is still due.
    pub(super) fn paused_for_room(&mut self) {
        if self.source.flow == Flow::Reading {
            self.source.flow = Flow::Full;
        }
    }

    pub(super) fn stop(&mut self) {
        self.source.flow = Flow::Stopped;
        self.source
            .continuity
            .add(Cause::Corrupt, self.offsets.next(), None);
    }

    /// Ends a stop, and passes what lies below `offset`.
    pub(super) fn go_on_at(&mut self, offset: i64) {
        let next = self.offsets.next();
        if offset > next {
            self.source
                .continuity
                .add(Cause::Corrupt, next, Some(offset));
            self.source.continuity.passed_unread(offset - 1);
            self.offsets.skipped_to(offset);
        }
        self.source.flow = Flow::Seeking;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_does_not_restore_trust_in_the_position_from_before_a_truncation() {
        let state = ReadState {
            flow: Flow::Reading,
            continuity: Continuity::default(),
            committed: None,
        };
        let mut partition = Partition::new("t".into(), 0, 100, state);
        partition.shrunk(0, 40, 100);
        partition.paused_for_room();
        assert_eq!(partition.offsets.next(), 0);
        assert!(!partition.source.flow.is_in_step());
    }
}
