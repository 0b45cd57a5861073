//! What one producer leaves for the next.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;
use uuid::Uuid;

use super::clocks::Clocks;
use crate::doubt::Part;

/// So many full batches must pass before a larger marker is tried, since a refused one costs a recovery.
const PROOFS: u32 = 16;

/// All of it may be forgotten at any time. Never keep its lock while waiting for Kafka.
pub(crate) type Memory = Arc<Mutex<Known>>;

#[derive(Default)]
pub(crate) struct Known {
    /// The last batch that was committed and then not seen to be decided. Its marker may hang too.
    pub(crate) committed: Option<(Uuid, Vec<Part>)>,
    /// The size of a batch whose marker fits into the marker topic.
    pub(crate) most_events: Option<u32>,
    /// How many batches of that size must still pass before it grows.
    proofs_due: u32,
    /// For each partition, a leader epoch during which nothing of ours hung there. A transaction is
    /// left hanging only for want of a leader, so that is still so while the epoch lasts.
    pub(super) clean: HashMap<(String, i32), Option<i32>>,
    /// When and why an abort on a topic has failed.
    pub(super) failed_aborts: HashMap<String, (Instant, String)>,
    /// How far each topic's timestamps may be from the present in milliseconds, and when that was found.
    pub(super) leeways: HashMap<String, (i64, Instant)>,
    pub(super) clocks: Clocks,
}

impl Known {
    pub(super) fn note_marker_too_large(&mut self, events: usize) {
        (self.most_events, self.proofs_due) = (Some(events as u32 / 2), PROOFS);
    }

    /// The topic's limit may have been raised, or later batches may go to fewer partitions.
    pub(super) fn note_marker_fitted(&mut self, events: usize) {
        if self.most_events.is_some_and(|most| events as u32 >= most) {
            match self.proofs_due {
                0 => self.most_events = Some(events as u32 * 2),
                _ => self.proofs_due -= 1,
            }
        }
    }

    pub(super) fn clean_at(&self, (topic, partition): (&str, i32)) -> Option<Option<i32>> {
        self.clean.get(&(topic.to_owned(), partition)).copied()
    }

    pub(super) fn note_clean(&mut self, (topic, partition): (&str, i32), epoch: Option<i32>) {
        self.clean.insert((topic.to_owned(), partition), epoch);
    }
}
