//! Follows the offsets that a partition delivers, and finds the gaps among them.
//!
//! Offsets jump over transaction markers, aborted records and what compaction has removed, and none
//! of that is a gap. A jump is one only where the start of the log has passed it.

use std::collections::VecDeque;

use uuid::Uuid;

use crate::store::gaps::{Cause, Gap};

#[derive(Default)]
pub(super) struct Continuity {
    /// Nil if the brokers give topics no id.
    pub(super) topic_id: Uuid,
    /// Whether other records have had this partition's offsets.
    pub(super) offsets_reused: bool,
    /// Found, and not yet in Postgres.
    pub(super) gaps: Vec<Gap>,
    /// The records below this were handled before the partition was assigned.
    pub(super) handled_until: i64,
    /// The highest start of the log that Kafka has reported.
    pub(super) log_start: i64,
    /// The last end of the log that Kafka has reported.
    pub(super) log_end: i64,
    /// No record below this is still to come, unless the log was truncated.
    received_until: i64,
    /// The offsets at which the records' leader epoch changes.
    epochs: VecDeque<(i64, Option<i32>)>,
}

impl Continuity {
    /// Reading begins at `offset`. `epoch` is that of the record before it.
    pub(super) fn restart_at(&mut self, offset: i64, epoch: Option<i32>) {
        self.received_until = offset;
        self.epochs = [(-1, epoch)].into();
    }

    /// A record has arrived, where `expected` would have been next. Returns whether the log was truncated.
    pub(super) fn received(&mut self, expected: i64, offset: i64, epoch: Option<i32>) -> bool {
        let truncated = offset < self.received_until;
        if truncated {
            self.truncated(expected, offset, None);
        } else {
            self.passed(expected, offset);
        }
        self.received_until = offset + 1;
        if self.epochs.back().is_none_or(|(_, last)| *last != epoch) {
            self.epochs.push_back((offset, epoch));
        }
        truncated
    }

    /// Nothing was delivered from `from` up to `to`.
    pub(super) fn passed(&mut self, from: i64, to: i64) {
        // What follows is deleted too, so it was fetched before the deletion, and so was this marker.
        let prefetched_marker = self.log_start > to && to - from == 1;
        let (first, end) = (from.max(self.handled_until), to.min(self.log_start));
        if first < end && !prefetched_marker {
            self.add(Cause::Deleted, first, Some(end));
        }
    }

    /// The log was cut back to below `reached`, and reading goes on at `offset`.
    pub(super) fn truncated(&mut self, reached: i64, offset: i64, epoch: Option<i32>) {
        self.add(Cause::Truncated, reached, None);
        (self.handled_until, self.log_start, self.log_end) = (0, 0, 0);
        self.restart_at(offset, epoch);
    }

    pub(super) fn add(&mut self, cause: Cause, first: i64, end: Option<i64>) {
        self.offsets_reused |= cause == Cause::Truncated;
        self.gaps.push(Gap { cause, first, end });
    }

    /// The leader epoch of the last record below `offset`. With it, a broker can tell whether
    /// its log still holds that record.
    pub(super) fn epoch_below(&self, offset: i64) -> Option<i32> {
        let mut changes = self.epochs.iter().rev();
        changes.find(|(first, _)| *first < offset)?.1
    }

    /// The record at `offset` is passed without being read, so its epoch is not known.
    pub(super) fn passed_unread(&mut self, offset: i64) {
        self.epochs.push_back((offset, None));
    }

    /// Nothing below `offset` will be asked about again.
    pub(super) fn forget_epochs_below(&mut self, offset: i64) {
        while self.epochs.get(1).is_some_and(|(first, _)| *first < offset) {
            self.epochs.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps_after_jump(handled_until: i64, log_start: i64, to: i64) -> Vec<(i64, Option<i64>)> {
        let mut continuity = Continuity {
            handled_until,
            log_start,
            ..Continuity::default()
        };
        continuity.restart_at(10, None);
        assert!(!continuity.received(10, to, None));
        continuity.gaps.iter().map(|g| (g.first, g.end)).collect()
    }

    #[test]
    fn a_jump_is_a_gap_only_as_far_as_the_log_has_lost_unhandled_offsets() {
        assert_eq!(gaps_after_jump(0, 10, 50), []);
        assert_eq!(gaps_after_jump(0, 30, 50), [(10, Some(30))]);
        assert_eq!(gaps_after_jump(20, 50, 50), [(20, Some(50))]);
        assert_eq!(gaps_after_jump(50, 50, 50), []);
        assert_eq!(gaps_after_jump(0, 11, 11), [(10, Some(11))]);
        // Fetched before they were deleted.
        assert_eq!(gaps_after_jump(0, 99, 10), []);
        assert_eq!(gaps_after_jump(0, 99, 11), []);
    }

    #[test]
    fn an_offset_is_committed_with_the_epoch_of_the_record_before_it() {
        let mut continuity = Continuity::default();
        continuity.restart_at(10, Some(1));
        for (offset, epoch) in [(10, 2), (11, 2), (15, 4)] {
            continuity.received(offset, offset, Some(epoch));
        }
        continuity.forget_epochs_below(10);
        let epochs = [10, 11, 15, 16].map(|offset| continuity.epoch_below(offset));
        assert_eq!(epochs, [1, 2, 2, 4].map(Some));

        assert!(continuity.received(16, 12, Some(5)));
        let epochs = [12, 13].map(|offset| continuity.epoch_below(offset));
        assert_eq!((epochs, continuity.offsets_reused), ([None, Some(5)], true));
    }
}
