//! What an audit remembers of a topic.

use std::collections::HashMap;

/// Short enough to hold for every record, and too long to collide.
pub(super) type Digest = [u8; 16];

pub(super) fn digest(bytes: &[u8]) -> Digest {
    let hash = openssl::sha::sha256(bytes);
    std::array::from_fn(|index| hash[index])
}

/// Where an id first appears, and how often it does.
pub(super) struct Place {
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) copies: u32,
}

/// A record that is still there.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub(super) offset: i64,
    /// Its timestamp, unless that is known to say nothing about when it was written.
    pub(super) time: Option<i64>,
}

#[derive(Default)]
pub(super) struct Partition {
    /// The first offset that retention has left, and so the most records that it can have removed.
    pub(super) start: i64,
    pub(super) first: Option<Record>,
    /// Only where the topic may be compacted.
    pub(super) last_of_key: HashMap<Digest, Record>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compaction {
    Off,
    /// Tombstones that were written before this time may have expired.
    On {
        tombstones_before: i64,
    },
    /// The topic's settings may not be read.
    Unknown,
}

pub(super) struct Topic {
    pub(super) partitions: Vec<Partition>,
    pub(super) places: HashMap<Digest, Place>,
    pub(super) compaction: Compaction,
    /// Whether it has a record without an id, which no relay writes.
    pub(super) has_other_producers: bool,
}
