//! What the member knows about one assigned partition, and how that changes as it is read.

use std::time::Instant;

use super::continuity::{Arrival, Continuity};
use crate::{
    record::Sighting,
    runtime,
    store::{
        gaps::Cause,
        offsets::landmarks::{Landmarks, Place},
    },
};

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
    /// What Postgres and the consumer group are known to hold.
    pub(super) committed: Option<Landmarks>,
    /// The offset that its commits name as the first that was read.
    pub(super) origin: Option<i64>,
    /// Where a fetch has last yielded nothing, since the client last went back.
    pub(super) empty_fetch_at: Option<i64>,
    /// An offset short of the log's end, and how many lookups of that end have found reading there.
    pub(super) standstill: (i64, i32),
    /// A record has come since the partition was stopped, so its broker was only slow.
    pub(super) has_woken: bool,
}

impl ReadState {
    pub(super) fn new(flow: Flow, continuity: Continuity) -> Self {
        Self {
            flow,
            continuity,
            committed: None,
            origin: None,
            empty_fetch_at: None,
            standstill: (0, 0),
            has_woken: false,
        }
    }
}

/// How far a log is known to have gone, at the time when its end is asked for.
pub(super) struct Extent {
    pub(super) reached: i64,
    read: i64,
    pub(super) truncations: u32,
}

impl Partition {
    /// Takes note of a record, and returns whether it is to go into the buffer.
    pub(super) fn admit(&mut self, record: Sighting) -> bool {
        let (handled, next) = (self.offsets.committable(), self.offsets.next());
        let arrival = self.source.continuity.received(handled, next, record);
        let next = match arrival {
            Arrival::Next => record.offset,
            Arrival::Forgotten => record.offset + 1,
            Arrival::Again => next,
            Arrival::Astray(offset) => {
                self.seek_again();
                offset
            }
        };
        self.offsets.rewind_to(next);
        if arrival == Arrival::Next {
            // After a truncation, it may lie below where the consumer began. A restore must redo it too.
            self.source.origin = self.source.origin.map(|origin| origin.min(next));
        }
        arrival == Arrival::Next
    }

    /// The client has got to `position` without a record.
    pub(super) fn pass_to(&mut self, position: Place) {
        let (next, continuity) = (self.offsets.next(), &mut self.source.continuity);
        if position.offset <= continuity.log_start {
            continuity.passed_deleted(next, position.offset);
        } else if !continuity.passed(next, position) {
            return self.seek_again();
        }
        self.offsets.skipped_to(position.offset);
    }

    /// What the next owner has to know.
    pub(super) fn landmarks(&self) -> Landmarks {
        let (offsets, continuity) = (&self.offsets, &self.source.continuity);
        continuity.landmarks(offsets.committable(), offsets.first_unfinished())
    }

    pub(super) fn seek_target(&self) -> Place {
        self.source.continuity.seek_target(self.offsets.next())
    }

    /// The client has been moved to the [target](Self::seek_target).
    pub(super) fn sought(&mut self) {
        (self.source.flow, self.source.empty_fetch_at) = (Flow::Reading, None);
        self.source.continuity.sought(self.offsets.next());
    }

    /// Ends the trust in the client's position.
    pub(super) fn seek_again(&mut self) {
        if self.source.flow.is_in_step() {
            self.source.flow = Flow::Seeking;
        }
    }

    pub(super) fn extent(&self) -> Extent {
        let (read, continuity) = (self.offsets.next(), &self.source.continuity);
        Extent {
            reached: continuity.log_end.offset.max(read),
            read,
            truncations: continuity.truncations,
        }
    }

    pub(super) fn saw_log_end(&mut self, end: Place) {
        let (next, continuity) = (self.offsets.next(), &mut self.source.continuity);
        let leader = continuity.log_end.epoch;
        // If the client has moved to a cut before it delivered anything, nothing else shows that.
        let may_be_astray = continuity.just_sought && leader.is_some() && leader != end.epoch;
        continuity.saw_log_end(end, next);
        (self.log_end, self.log_end_seen) = (end.offset, Some(Instant::now()));
        let (at, lookups) = self.source.standstill;
        let stands = at == next && next < end.offset && self.source.flow == Flow::Reading;
        self.source.standstill = (next, if stands { lookups + 1 } else { 0 });
        if may_be_astray && next < end.offset {
            self.seek_again();
        }
    }

    /// The log went as far as `before` says, and now runs only from `start` to `end`.
    pub(super) fn shrunk(&mut self, start: i64, end: Place, before: &Extent) {
        let (handled, continuity) = (self.offsets.committable(), &mut self.source.continuity);
        let in_epoch = continuity.is_cut_in_epoch(end);
        if end.offset >= before.read && !in_epoch {
            return continuity.lost_unread(end.offset, before.reached);
        }
        let epoch = continuity.epoch_below(before.read);
        if !in_epoch && epoch.is_some() && epoch < end.epoch {
            // From there, the broker leads the client back to where the two logs part.
            continuity.truncated(handled, Place { epoch, ..end });
            self.offsets.rewind_to(end.offset);
        } else {
            continuity.start_over(handled, start);
            self.offsets.rewind_to(start);
        }
        self.seek_again();
    }

    /// A truncation may have been found during the wait for room, and then the seek is still due.
    pub(super) fn paused_for_room(&mut self) {
        if self.source.flow == Flow::Reading {
            self.source.flow = Flow::Full;
        }
    }

    /// A fetch at `offset` has failed, or `was_empty`. Returns whether that stops the partition.
    pub(super) fn stop_if_corrupt(&mut self, was_empty: bool, offset: i64) -> bool {
        let source = &mut self.source;
        source.continuity.met_damage |= !was_empty;
        if source.flow != Flow::Reading {
            return false;
        }
        // Compaction leaves empty batches, which the client passes by itself.
        if was_empty && source.empty_fetch_at.replace(offset) != Some(offset) {
            source.standstill.1 = source.standstill.1.min(0);
            return false;
        }
        // The damage may be in what is handled already.
        if source.continuity.give_up_on_furthest() {
            self.seek_again();
            return false;
        }
        self.stop();
        true
    }

    pub(super) fn stop(&mut self) {
        (self.source.flow, self.source.has_woken) = (Flow::Stopped, false);
        let next = self.offsets.next();
        self.source.continuity.add(Cause::Corrupt, next, None);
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
        (self.source.flow, self.source.continuity.met_damage) = (Flow::Seeking, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_that_was_skipped_hides_no_later_truncation() {
        let state = ReadState::new(Flow::Reading, Continuity::default());
        let mut partition = Partition::new("t".into(), 0, 0, state);
        assert!(partition.admit(Sighting::default()));
        assert!(partition.stop_if_corrupt(false, 1));
        partition.go_on_at(20);
        partition.sought();
        partition.admit(Sighting::default());
        assert_eq!(partition.source.continuity.truncations, 1);
    }

    #[test]
    fn records_that_are_passed_over_after_a_truncation_are_no_work_to_redo() {
        let at = |offset, time| Sighting {
            offset,
            time: Some(time),
            ..Sighting::default()
        };
        let mut state = ReadState::new(Flow::Reading, Continuity::default());
        state.origin = Some(200);
        let mut partition = Partition::new("t".into(), 0, 200, state);
        assert!(partition.admit(at(200, 5)));
        let (offset, epoch) = (2, None);
        partition.shrunk(0, Place { offset, epoch }, &partition.extent());
        partition.sought();
        assert!(!partition.admit(at(0, 1)));
        assert_eq!(partition.source.origin, Some(200));
        assert!(partition.admit(at(1, 9)));
        assert_eq!(partition.source.origin, Some(1));
    }

    #[test]
    fn a_pause_does_not_restore_trust_in_the_position_from_before_a_truncation() {
        let state = ReadState::new(Flow::Reading, Continuity::default());
        let mut partition = Partition::new("t".into(), 0, 100, state);
        let (offset, epoch) = (40, None);
        partition.shrunk(0, Place { offset, epoch }, &partition.extent());
        partition.paused_for_room();
        assert_eq!(partition.offsets.next(), 0);
        assert!(!partition.source.flow.is_in_step());
    }
}
