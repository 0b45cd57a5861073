//! What an audit found.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::output::printable;

const SAMPLE_SIZE: usize = 10;

#[derive(Default, Serialize)]
pub(super) struct Finding {
    pub(super) count: u64,
    /// The ids of the first few.
    pub(super) sample: Vec<String>,
}

impl Finding {
    pub(super) fn add(&mut self, id: &[u8]) {
        self.count += 1;
        if self.sample.len() < SAMPLE_SIZE {
            self.sample.push(printable(id));
        }
    }
}

/// Why an event that is not in the topic can be called neither lost nor aged out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Doubt {
    NoKey,
    PartitionsAdded,
    Backdated,
    ForeignTombstone,
    UnreadableSettings,
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub(super) records: u64,
    pub(super) without_id: u64,
    pub(super) kept_events: u64,
    /// Kept events that are not in the topic, and whose absence retention or compaction explains.
    pub(super) aged_out: u64,
    pub(super) duplicated: Finding,
    pub(super) missing: Finding,
    pub(super) reordered: Finding,
    /// Kept events that are not in the topic, and may be lost or may have aged out.
    pub(super) unknown: Finding,
    pub(super) unknown_because: BTreeMap<Doubt, u64>,
}
