//! One assigned partition: which of its records are unfinished, and so which offset may be committed.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use crate::record::{PartitionId, Record, Sighting};

pub(crate) struct Partition<S> {
    pub(crate) topic: Arc<str>,
    pub(crate) number: i32,
    pub(crate) offsets: Offsets,
    /// The offset that Postgres is known to hold.
    pub(crate) stored: i64,
    /// Where the log ended when the source last looked.
    pub(crate) log_end: i64,
    pub(crate) log_end_seen: Option<Instant>,
    /// Handlers are watched for crashes until `stored` reaches this.
    pub(crate) watched_until: i64,
    /// Partitions that the topic no longer has. Nobody is assigned those, so what was set aside
    /// from them runs here.
    pub(crate) stands_in_for: Vec<i32>,
    pub(crate) load: Load,
    /// Since when it waits for the buffer to take its next record, and that record's bytes.
    pub(crate) refused: Option<(Instant, usize)>,
    /// What the source knows about it. It lives here to change under the same lock as the offsets.
    pub(crate) source: S,
}

impl<S> Partition<S> {
    pub(crate) fn new(topic: Arc<str>, number: i32, start: i64, source: S) -> Self {
        Self {
            topic,
            number,
            offsets: Offsets::starting_at(start),
            stored: start,
            log_end: 0,
            log_end_seen: None,
            watched_until: 0,
            stands_in_for: Vec::new(),
            load: Load::default(),
            refused: None,
            source,
        }
    }

    pub(crate) fn id(&self) -> PartitionId {
        (self.topic.to_string(), self.number)
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.stored < self.watched_until
    }
}

/// An amount of buffered records.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl Load {
    pub(crate) fn of(record: &Record) -> Self {
        let parts = [&record.key, &record.payload].into_iter().flatten();
        let bytes = parts.map(Vec::len).sum::<usize>() + record.headers.len();
        Self { messages: 1, bytes }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
    }

    pub(crate) fn subtract(&mut self, other: Self) {
        self.messages -= other.messages;
        self.bytes -= other.bytes;
    }

    /// The larger of the shares of `limit` that the count and the size take.
    pub(crate) fn share_of(self, limit: Self) -> f64 {
        (self.messages as f64 / limit.messages as f64).max(self.bytes as f64 / limit.bytes as f64)
    }
}

/// Offsets have gaps, and start again from a lower one if Kafka truncates the log. So each record
/// is also known by its arrival number.
pub(crate) struct Offsets {
    /// Each with the time from which its age counts, in milliseconds since 1970, and with how it
    /// looked, as long as the log has it.
    unfinished: BTreeMap<(i64, u64), (i64, Option<Sighting>)>,
    next: i64,
}

impl Offsets {
    pub(crate) fn starting_at(offset: i64) -> Self {
        Self {
            unfinished: BTreeMap::new(),
            next: offset,
        }
    }

    pub(crate) fn received(&mut self, record: &Record, arrival: u64, time: i64) {
        self.unfinished
            .insert((record.offset, arrival), (time, Some(record.sighting)));
        self.next = record.offset + 1;
    }

    /// Passes what is never delivered: transaction markers, and aborted or deleted records.
    pub(crate) fn skipped_to(&mut self, position: i64) {
        self.next = self.next.max(position);
    }

    /// The log was truncated.
    pub(crate) fn rewind_to(&mut self, position: i64) {
        if position < self.next {
            let lost = self.unfinished.range_mut((position, 0)..);
            lost.for_each(|(_, (_, sighting))| *sighting = None);
        }
        self.next = position;
    }

    /// Where reading goes on.
    pub(crate) fn next(&self) -> i64 {
        self.next
    }

    pub(crate) fn finished(&mut self, offset: i64, arrival: u64) {
        self.unfinished.remove(&(offset, arrival));
    }

    /// Everything below this offset is durable in Postgres.
    pub(crate) fn committable(&self) -> i64 {
        self.unfinished
            .first_key_value()
            .map_or(self.next, |((offset, _), _)| self.next.min(*offset))
    }

    /// The time of the first unfinished record.
    pub(crate) fn oldest(&self) -> Option<i64> {
        self.unfinished
            .first_key_value()
            .map(|(_, (time, _))| *time)
    }

    /// The latest record to have come at the committable offset, if that is unfinished.
    pub(crate) fn first_unfinished(&self) -> Option<Sighting> {
        let offset = self.committable();
        let mut there = self.unfinished.range((offset, 0)..=(offset, u64::MAX));
        there.next_back().and_then(|(_, (_, sighting))| *sighting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_the_log_has_lost_is_no_landmark() {
        let (mut offsets, record) = (Offsets::starting_at(0), Record::default());
        offsets.received(&record, 0, 0);
        offsets.rewind_to(1);
        assert_eq!(offsets.first_unfinished(), Some(record.sighting));
        offsets.rewind_to(0);
        assert_eq!(offsets.first_unfinished(), None);
    }
}
