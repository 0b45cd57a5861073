//! Follows what a partition delivers, decides which moves to believe, and finds the gaps.
//!
//! Offsets jump over transaction markers, aborted records and what compaction has removed, and none
//! of that is a gap. But they also jump when librdkafka finds a log cut below what it has prefetched:
//! it moves to the cut, and drops its whole queue. What follows a cut has a new leader epoch. So a jump
//! into another epoch counts only once a broker has repeated it, after a seek of our own.

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, mem, time::Duration};

use oncebox_core::time::{millis, now_millis};
use uuid::Uuid;

use crate::{
    record::Sighting,
    store::{
        gaps::{Cause, Gap},
        offsets::landmarks::{Forgotten, Landmarks, Place},
    },
};

#[derive(Default)]
pub(super) struct Continuity {
    /// Nil if the brokers give topics no id.
    pub(super) topic_id: Uuid,
    /// Whether other records have had this partition's offsets.
    pub(super) offsets_reused: bool,
    /// How long the inbox keeps ids.
    pub(super) retention: Duration,
    /// Found, and not yet in Postgres.
    pub(super) gaps: Vec<Gap>,
    /// The records below this were handled before the partition was assigned.
    pub(super) handled_until: i64,
    /// The highest start of the log that Kafka has reported.
    pub(super) log_start: i64,
    /// The last end of the log that Kafka has reported.
    pub(super) log_end: Place,
    /// How many were found since the assignment. Each one outdates the lookups that are under way.
    pub(super) truncations: u32,
    /// Whether no record has come since our last seek.
    pub(super) just_sought: bool,
    /// From a failure at a batch until a new record comes or the stop ends. The client fetches from an offset
    /// that it has read out of the damage, and can fall back to the log's start even after our next seek.
    /// That can repeat with no further error, since a seek discards errors.
    pub(super) met_damage: bool,
    /// No record below this is still to come, unless the log was truncated.
    received_until: i64,
    /// The offsets at which the leader epoch changes.
    epochs: VecDeque<(i64, Option<i32>)>,
    /// The epoch of the last jump that was not believed.
    doubted: Option<Option<i32>>,
    /// Ends that the log has had. A later epoch below one of them shows a truncation.
    ends: Vec<Place>,
    /// It is read again after each seek, which shows a truncation that came without a new epoch.
    furthest: Option<Sighting>,
    /// That record's timestamp, which still counts when the record can no longer be read.
    read_until: Option<i64>,
    /// That record, from a seek that went back to it until another record comes.
    sought_back: Option<Sighting>,
    /// The first record that the last owner left unfinished, until it has come again. It shows such a
    /// truncation before anything behind the cut is handled.
    awaited: Option<Sighting>,
    forgotten: Option<Forgotten>,
}

/// What to do with a record.
#[derive(Debug, PartialEq)]
pub(super) enum Arrival {
    /// It is the next to be handled.
    Next,
    /// It was handled long ago, and reading goes on after it.
    Forgotten,
    /// It has come before.
    Again,
    /// Drop it, and have the client read from this offset.
    Astray(i64),
}

impl Continuity {
    /// Reading begins at `landmarks.next`.
    pub(super) fn new(landmarks: Landmarks) -> Self {
        let Landmarks {
            next,
            mut ends,
            record,
            ..
        } = landmarks;
        let log_end = ends.last().copied().unwrap_or_default();
        // The last owner may have read beyond the last end that it asked for.
        if let Some(Sighting { offset, epoch, .. }) = record
            && offset >= log_end.offset.max(next.offset)
            && epoch.is_some()
        {
            let offset = offset + 1;
            ends.push(Place { offset, epoch });
        }
        Self {
            topic_id: landmarks.topic_id,
            log_end: ends.last().copied().unwrap_or_default(),
            received_until: next.offset,
            epochs: [(-1, next.epoch)].into(),
            ends,
            furthest: record,
            read_until: landmarks.read_until,
            awaited: landmarks.unfinished,
            forgotten: landmarks.forgotten,
            ..Self::default()
        }
    }

    /// What a consumer that begins at `offset` has to know.
    pub(super) fn landmarks(&self, offset: i64, unfinished: Option<Sighting>) -> Landmarks {
        let epoch = self.epoch_below(offset);
        Landmarks {
            topic_id: self.topic_id,
            next: Place { offset, epoch },
            ends: (self.ends.iter().copied())
                .filter(|end| end.offset > offset)
                .collect(),
            record: self.furthest,
            read_until: self.read_until,
            unfinished: unfinished.or(self.awaited),
            forgotten: self.forgotten,
        }
    }

    /// Where to put the client, so that reading goes on at `next`.
    pub(super) fn seek_target(&self, next: i64) -> Place {
        match self.furthest {
            Some(Sighting { offset, epoch, .. }) if offset < next => Place { offset, epoch },
            _ => Place {
                offset: next,
                epoch: self.epoch_below(next),
            },
        }
    }

    /// The client is at the [target](Self::seek_target) for `next`.
    pub(super) fn sought(&mut self, next: i64) {
        self.just_sought = true;
        self.sought_back = self.furthest.filter(|record| record.offset < next);
    }

    /// Does without the record that a seek went back for. Returns whether the client may still be there.
    pub(super) fn give_up_on_furthest(&mut self) -> bool {
        let went_back = self.sought_back.take().is_some();
        self.furthest.take_if(|_| went_back);
        went_back
    }

    /// A record has arrived, where `expected` would have been next. All below `handled` is done.
    pub(super) fn received(&mut self, handled: i64, expected: i64, record: Sighting) -> Arrival {
        let Sighting { offset, epoch, .. } = record;
        let (is_first, is_back) = (
            mem::take(&mut self.just_sought),
            offset < self.received_until,
        );
        if is_back && [self.furthest, self.sought_back].contains(&Some(record)) {
            return Arrival::Again;
        }
        self.sought_back = None;
        let mut known = [self.furthest, self.awaited].into_iter().flatten();
        let is_replaced =
            known.any(|seen| seen.offset == offset && seen != record && epoch <= seen.epoch);
        let is_later_epoch = self.epoch().is_some() && epoch > self.epoch();
        if is_back && self.met_damage && !is_replaced && !is_later_epoch {
            // If the log really is too short, the next lookup of its end shows that.
            return Arrival::Astray(expected);
        } else if is_back && epoch > self.epoch() {
            self.truncated(handled, Place { offset, epoch });
        } else if is_replaced || is_back && is_first {
            let start = self.log_start.min(offset);
            self.start_over(handled, start);
            return Arrival::Astray(start);
        } else if is_back {
            // The client has found the log too short, and has gone to its start by itself.
            self.start_over(handled, offset);
        } else if !self.passed(expected, Place { offset, epoch }) {
            return Arrival::Astray(expected);
        }
        (self.received_until, self.met_damage) = (offset + 1, false);
        self.awaited.take_if(|seen| seen.offset <= offset);
        self.note_epoch(offset, epoch);
        let is_passed = |seen: Sighting| seen.offset <= offset || seen.epoch < epoch;
        if self.furthest.is_none_or(is_passed) {
            (self.furthest, self.read_until) = (Some(record), record.time);
        }
        self.forgotten = self.forgotten.filter(|old| {
            offset < old.below && record.time.is_some_and(|time| time < old.stamped_before)
        });
        match self.forgotten {
            Some(_) => Arrival::Forgotten,
            None => Arrival::Next,
        }
    }

    /// The client has come from `from` to `to`, which is in `to.epoch`, and has delivered nothing.
    /// Unless that is believed, which this returns, the client must go back to `from`.
    #[must_use]
    pub(super) fn passed(&mut self, from: i64, to: Place) -> bool {
        let (is_jump, epoch) = (to.offset > from, to.epoch);
        if is_jump && epoch != self.epoch() && self.doubted.replace(epoch) != Some(epoch) {
            return false;
        }
        let is_cut = |end: &mut Place| to.offset < end.offset && epoch > end.epoch;
        if let Some(end) = self.ends.extract_if(.., is_cut).map(|end| end.offset).max() {
            self.add(Cause::Truncated, from, Some(end));
            self.log_end = Place::default();
        }
        if is_jump {
            self.passed_deleted(from, to.offset);
            self.note_epoch(to.offset - 1, epoch);
        }
        true
    }

    /// Nothing lies from `from` up to `to`, which is a gap as far as the log's start has passed it.
    pub(super) fn passed_deleted(&mut self, from: i64, to: i64) {
        // What follows is deleted too, so it was fetched before the deletion, and so was this marker.
        let prefetched_marker = self.log_start > to && to - from == 1;
        let (first, end) = (from.max(self.handled_until), to.min(self.log_start));
        if first < end && !prefetched_marker {
            self.add(Cause::Deleted, first, Some(end));
        }
        self.furthest
            .take_if(|seen| (from..to).contains(&seen.offset));
    }

    /// The record at `offset` is passed without being read, so its epoch is not known.
    pub(super) fn passed_unread(&mut self, offset: i64) {
        self.note_epoch(offset, None);
        self.furthest = None;
    }

    pub(super) fn saw_log_start(&mut self, offset: i64) {
        self.log_start = self.log_start.max(offset);
        self.furthest.take_if(|seen| seen.offset < offset);
    }

    /// The log ends at `end.offset` under the leader of `end.epoch`, and reading is at `next`.
    pub(super) fn saw_log_end(&mut self, end: Place, next: i64) {
        self.log_end = end;
        // An earlier leader's word is worth nothing, and nor is an end without an epoch.
        if end.epoch.is_none() || end.epoch < self.epoch() {
            return;
        }
        self.ends.retain(|earlier| earlier.epoch != end.epoch);
        if self.ends.iter().all(|earlier| earlier.offset < end.offset) {
            self.ends.push(end);
        }
        if end.offset == next && self.epoch().is_none() {
            self.note_epoch(next - 1, end.epoch);
        }
    }

    /// Whether a log that ends here has lost the furthest record, and no new epoch tells where it was cut.
    pub(super) fn is_cut_in_epoch(&self, end: Place) -> bool {
        self.furthest
            .is_some_and(|seen| seen.offset >= end.offset && seen.epoch >= end.epoch)
    }

    /// The log has lost the offsets from `first` up to `end`, which were not read.
    pub(super) fn lost_unread(&mut self, first: i64, end: i64) {
        self.add(Cause::Truncated, first, Some(end));
        self.furthest.take_if(|seen| seen.offset >= first);
        for earlier in &mut self.ends {
            earlier.offset = earlier.offset.min(first);
        }
    }

    /// The log has lost records that were read, and reading goes on at `from`.
    pub(super) fn truncated(&mut self, handled: i64, from: Place) {
        self.add(Cause::Truncated, handled.max(from.offset), None);
        (self.handled_until, self.log_start, self.log_end, self.ends) = Default::default();
        (self.doubted, self.furthest, self.forgotten) = (None, None, None);
        self.awaited = None;
        (self.received_until, self.epochs) = (from.offset, [(-1, from.epoch)].into());
    }

    /// The same without a new epoch, so that no broker can tell where the log was cut. What was
    /// written since is stamped later than what was read, or is young enough for its id to be known.
    pub(super) fn start_over(&mut self, handled: i64, offset: i64) {
        let ids_since = now_millis().saturating_sub(millis(self.retention));
        self.truncated(
            handled,
            Place {
                offset,
                epoch: None,
            },
        );
        self.forgotten = self.read_until.map(|time| Forgotten {
            below: handled,
            stamped_before: ids_since.min(time.saturating_add(1)),
        });
    }

    pub(super) fn add(&mut self, cause: Cause, first: i64, end: Option<i64>) {
        self.offsets_reused |= cause == Cause::Truncated;
        self.truncations += u32::from(cause == Cause::Truncated);
        self.gaps.push(Gap { cause, first, end });
    }

    /// The leader epoch of the last record below `offset`. With it, a broker can tell whether
    /// its log still holds that record.
    pub(super) fn epoch_below(&self, offset: i64) -> Option<i32> {
        let mut changes = self.epochs.iter().rev();
        changes.find(|(first, _)| *first < offset)?.1
    }

    /// Nothing below `offset` will be asked about again.
    pub(super) fn forget_below(&mut self, offset: i64) {
        self.ends.retain(|end| end.offset > offset);
        while self.epochs.get(1).is_some_and(|(first, _)| *first < offset) {
            self.epochs.pop_front();
        }
    }

    fn epoch(&self) -> Option<i32> {
        self.epochs.back()?.1
    }

    fn note_epoch(&mut self, offset: i64, epoch: Option<i32>) {
        if self.epoch() != epoch {
            self.epochs.push_back((offset, epoch));
        }
    }
}
