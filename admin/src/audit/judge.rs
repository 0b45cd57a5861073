//! Decides, for each kept event that is not in the topic, whether it is lost.

use std::collections::HashMap;

use super::{
    compare::{Absent, Comparison, Written},
    partitioner::Counts,
    report::{AuditReport, Doubt},
    topic::{Compaction, Digest},
};

/// What can have removed an event, if it went to a certain partition.
#[derive(Clone, Copy)]
struct Cause {
    /// The partition whose retention did it. Compaction otherwise.
    retention_of: Option<usize>,
    doubt: Option<Doubt>,
}

/// An explanation for an event's absence.
#[derive(Clone, Copy)]
struct Excuse {
    needs: Room,
    doubt: Option<Doubt>,
}

/// Retention explains no more events than it has removed offsets. Strictest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Room {
    In(usize),
    Anywhere,
    None,
}

pub(super) fn judge(comparison: &Comparison, report: &mut AuditReport) {
    let judge = Judge::new(comparison);
    let mut excused = Vec::new();
    for event in &comparison.absent {
        match judge.excuse(event) {
            Some(excuse) => excused.push((event, excuse)),
            None => report.missing.add(&event.id),
        }
    }

    // The sort is stable, so the oldest events get the room, as they would in Kafka.
    excused.sort_by_key(|(_, excuse)| (excuse.needs, excuse.doubt));
    let partitions = &comparison.topic.partitions;
    let mut room: Vec<_> = partitions.iter().map(|partition| partition.start).collect();
    let mut all_room: i64 = room.iter().sum();
    for (event, excuse) in excused {
        match excuse.needs {
            Room::In(partition) if room[partition] > 0 => {
                room[partition] -= 1;
                all_room -= 1;
            }
            Room::Anywhere if all_room > 0 => all_room -= 1,
            Room::None => {}
            _ => {
                report.missing.add(&event.id);
                continue;
            }
        }
        match excuse.doubt {
            None => report.aged_out += 1,
            Some(doubt) => {
                report.unknown.add(&event.id);
                *report.unknown_because.entry(doubt).or_default() += 1;
            }
        }
    }
}

struct Judge<'a> {
    comparison: &'a Comparison,
    counts: Counts,
    /// For each key, the number of its last absent tombstone that may have expired.
    expired_tombstones: HashMap<Digest, i64>,
}

impl<'a> Judge<'a> {
    fn new(comparison: &'a Comparison) -> Self {
        let topic = &comparison.topic;
        let expired = |event: &&Absent| event.tombstone && outlived_tombstones(comparison, event);
        let expired = comparison.absent.iter().filter(expired);
        Self {
            comparison,
            counts: Counts::infer(topic.partitions.len() as i32, &comparison.sightings),
            expired_tombstones: expired
                .filter_map(|event| Some((event.key?.0, event.number)))
                .collect(),
        }
    }

    fn excuse(&self, event: &Absent) -> Option<Excuse> {
        if let Some(partition) = event.partition {
            return self.excuse_among(event, [partition].into_iter());
        }
        let (least, most) = self.counts.at(event.number);
        let (excuse, doubt) = match event.key {
            // Fewer partitions are considered only if the likeliest count explains nothing.
            Some((_, hash)) => {
                let counts = (least..=most).rev();
                let counts = counts.take_while(|n| *n == most || !self.existed(*n, event));
                let excuse = self.excuse_among(event, counts.map(|n| hash.partition(n)))?;
                let unsure = self.cause(hash.partition(most), event).is_none();
                (excuse, unsure.then_some(Doubt::PartitionsAdded))
            }
            None => {
                let excuse = self.excuse_among(event, 0..most)?;
                let unsure = (0..most).any(|partition| self.cause(partition, event).is_none());
                (excuse, unsure.then_some(Doubt::NoKey))
            }
        };
        Some(Excuse {
            doubt: doubt.or(excuse.doubt),
            ..excuse
        })
    }

    /// `None` if the event would still be there, whichever of these partitions it went to.
    fn excuse_among(
        &self,
        event: &Absent,
        partitions: impl Iterator<Item = i32>,
    ) -> Option<Excuse> {
        let mut causes = partitions.filter_map(|partition| self.cause(partition, event));
        let first = causes.next()?;
        let needs = match first.retention_of {
            None => Room::None,
            Some(only) => match causes.find(|other| other.retention_of != Some(only)) {
                None => Room::In(only),
                Some(other) => other.retention_of.map_or(Room::None, |_| Room::Anywhere),
            },
        };
        Some(Excuse {
            needs,
            doubt: first.doubt,
        })
    }

    /// Whether a record that is not kept shows the partition to be older than the event.
    fn existed(&self, partition: i32, event: &Absent) -> bool {
        let survivors = &self.comparison.survivors[partition as usize];
        let first = self.comparison.topic.partitions[partition as usize].first;
        first.is_some_and(|first| {
            !survivors.begin_at(first.offset) && survivors.place(first, event) == Written::Earlier
        })
    }

    fn cause(&self, partition: i32, event: &Absent) -> Option<Cause> {
        let partitions = 0..self.comparison.topic.partitions.len();
        let partition = usize::try_from(partition).ok();
        let partition = partition.filter(|partition| partitions.contains(partition))?;
        let causes = [
            self.compaction(partition, event),
            self.retention(partition, event),
        ];
        causes.into_iter().flatten().min_by_key(|cause| cause.doubt)
    }

    /// Retention removes a partition's oldest records, and leaves no hole.
    fn retention(&self, number: usize, event: &Absent) -> Option<Cause> {
        let partition = &self.comparison.topic.partitions[number];
        let survivors = &self.comparison.survivors[number];
        let doubt = match partition.first.map(|first| survivors.place(first, event)) {
            _ if partition.start == 0 => return None,
            Some(Written::Earlier) => return None,
            Some(Written::Unclear) => Some(Doubt::Backdated),
            Some(Written::Later) | None => None,
        };
        Some(Cause {
            retention_of: Some(number),
            doubt,
        })
    }

    /// Compaction leaves each key's last record, unless that is a tombstone and has expired.
    fn compaction(&self, number: usize, event: &Absent) -> Option<Cause> {
        let topic = &self.comparison.topic;
        let doubt = match (topic.compaction, event.key) {
            (Compaction::Off, _) | (Compaction::Unknown, None) => return None,
            // It was written before compaction was turned on, which discards such records.
            (Compaction::On { .. }, None) => Some(Doubt::NoKey),
            (_, Some((key, _))) => match topic.partitions[number].last_of_key.get(&key) {
                Some(last) => match self.comparison.survivors[number].place(*last, event) {
                    Written::Earlier => return None,
                    Written::Unclear => Some(Doubt::Backdated),
                    Written::Later => None,
                },
                None if self.expired_tombstones.get(&key) >= Some(&event.number) => None,
                None if topic.has_other_producers
                    && topic.compaction != Compaction::Unknown
                    && outlived_tombstones(self.comparison, event) =>
                {
                    Some(Doubt::ForeignTombstone)
                }
                None => return None,
            },
        };
        let unreadable = topic.compaction == Compaction::Unknown;
        Some(Cause {
            retention_of: None,
            doubt: unreadable.then_some(Doubt::UnreadableSettings).or(doubt),
        })
    }
}

/// Whether a tombstone as old as this event may have expired.
fn outlived_tombstones(comparison: &Comparison, event: &Absent) -> bool {
    match comparison.topic.compaction {
        Compaction::Off => false,
        Compaction::On { tombstones_before } => event.staged_at <= tombstones_before,
        Compaction::Unknown => true,
    }
}
