//! Looks for each kept event in the topic, and notes what those that are found say about the others.

use std::collections::HashMap;

use super::{
    kept::Kept,
    partitioner::Sighting,
    report::AuditReport,
    topic::{Digest, Record, Topic, digest},
};
use crate::key_hash::KeyHash;

/// A kept event that is not in the topic.
pub(super) struct Absent {
    pub(super) number: i64,
    pub(super) id: Vec<u8>,
    pub(super) key: Option<(Digest, KeyHash)>,
    pub(super) partition: Option<i32>,
    pub(super) tombstone: bool,
    pub(super) staged_at: i64,
    record_time: i64,
}

/// When a record was written, next to an absent event of the same partition.
#[derive(PartialEq)]
pub(super) enum Written {
    Earlier,
    Later,
    /// Its timestamp lies between the event's own and the event's staging.
    Unclear,
}

/// A partition's kept events that are still there, as numbers and offsets that both ascend.
#[derive(Clone, Default)]
pub(super) struct Survivors(Vec<(i64, i64)>);

impl Survivors {
    fn add(&mut self, number: i64, offset: i64) {
        // Those that arrived out of turn say nothing about their neighbours.
        while self.0.pop_if(|(_, before)| *before >= offset).is_some() {}
        self.0.push((number, offset));
    }

    pub(super) fn begin_at(&self, offset: i64) -> bool {
        self.0.first().is_some_and(|(_, first)| *first == offset)
    }

    /// Goes by the order of publishing wherever it can, since a producer may set any timestamp.
    pub(super) fn place(&self, record: Record, event: &Absent) -> Written {
        let split = self.0.partition_point(|(number, _)| *number < event.number);
        let (before, after) = (self.0[..split].last(), self.0.get(split));
        match record.time {
            _ if before.is_some_and(|(_, offset)| record.offset <= *offset) => Written::Earlier,
            _ if after.is_some_and(|(_, offset)| record.offset >= *offset) => Written::Later,
            Some(time) if time < event.staged_at.min(event.record_time) => Written::Earlier,
            Some(time) if time < event.staged_at => Written::Unclear,
            _ => Written::Later,
        }
    }
}

pub(super) struct Comparison {
    pub(super) topic: Topic,
    /// One for each partition.
    pub(super) survivors: Vec<Survivors>,
    pub(super) sightings: Vec<Sighting>,
    pub(super) absent: Vec<Absent>,
    latest: HashMap<(Digest, i32), i64>,
}

impl Comparison {
    pub(super) fn new(topic: Topic) -> Self {
        Self {
            survivors: vec![Survivors::default(); topic.partitions.len()],
            topic,
            sightings: Vec::new(),
            absent: Vec::new(),
            latest: HashMap::new(),
        }
    }

    /// Takes the events in the order of publishing.
    pub(super) fn add(&mut self, event: Kept, report: &mut AuditReport) {
        report.kept_events += 1;
        let Some(id) = event.id else {
            return;
        };
        let key = event.key.map(|key| (digest(&key), KeyHash::of(&key)));
        let Some(place) = self.topic.places.get(&digest(&id)) else {
            return self.absent.push(Absent {
                number: event.number,
                id,
                key,
                partition: event.partition,
                tombstone: event.tombstone,
                staged_at: event.staged_at,
                record_time: event.record_time,
            });
        };
        let (partition, offset) = (place.partition, place.offset);
        if i64::from(place.copies) <= event.replays {
            // The original may be gone. A replayed copy has its timestamp, but not its place.
            let first = &mut self.topic.partitions[partition as usize].first;
            if let Some(first) = first.as_mut().filter(|first| first.offset == offset) {
                first.time = None;
            }
            return;
        }
        let before = key.and_then(|(key, _)| self.latest.insert((key, partition), offset));
        if before.is_some_and(|before| before > offset) {
            report.reordered.add(&id);
        }
        self.survivors[partition as usize].add(event.number, offset);
        self.sightings.push(Sighting {
            number: event.number,
            partition,
            hash: key.filter(|_| event.partition.is_none()).map(|key| key.1),
        });
    }
}
