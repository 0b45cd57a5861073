//! Where the relay sent a key, on a topic that may have had fewer partitions then.
//!
//! Kafka keeps no history of a topic's partitions, and the relay does not keep an event's. But the
//! count only grows, and each event that is found rules out the counts that would put it elsewhere.

use crate::key_hash::KeyHash;

/// A kept event that was found.
pub(super) struct Sighting {
    pub(super) number: i64,
    pub(super) partition: i32,
    /// If the key chose the partition.
    pub(super) hash: Option<KeyHash>,
}

impl Sighting {
    fn fits(&self, count: i32) -> bool {
        self.partition < count
            && self
                .hash
                .is_none_or(|h| h.partition(count) == self.partition)
    }
}

/// How many partitions the topic can have had as each event was published.
pub(super) struct Counts {
    now: i32,
    /// From each event number on, at least so many. Ascending.
    at_least: Vec<(i64, i32)>,
    /// Up to each event number, at most so many. Descending.
    at_most: Vec<(i64, i32)>,
}

impl Counts {
    /// `sightings` are in the order of publishing.
    pub(super) fn infer(now: i32, sightings: &[Sighting]) -> Self {
        let (mut at_least, mut least) = (Vec::new(), 1);
        for seen in sightings {
            if let Some(count) = (least..=now).find(|n| seen.fits(*n)).filter(|n| *n > least) {
                least = count;
                at_least.push((seen.number, count));
            }
        }
        let (mut at_most, mut most) = (Vec::new(), now);
        for seen in sightings.iter().rev() {
            if let Some(count) = (1..=most).rfind(|n| seen.fits(*n)).filter(|n| *n < most) {
                most = count;
                at_most.push((seen.number, count));
            }
        }
        Self {
            now,
            at_least,
            at_most,
        }
    }

    /// The least and the greatest count for an event.
    pub(super) fn at(&self, number: i64) -> (i32, i32) {
        let least = self.at_least.iter().rfind(|(from, _)| *from < number);
        let most = self.at_most.iter().rfind(|(until, _)| *until > number);
        match (least.map_or(1, |s| s.1), most.map_or(self.now, |s| s.1)) {
            (least, most) if least <= most => (least, most),
            // Another producer has copied an event, or the relay's metadata went back and forth.
            _ => (1, self.now),
        }
    }
}
