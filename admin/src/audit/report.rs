//! What an audit found. These types are also the JSON of `audit`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::text::printable;

const SAMPLE_SIZE: usize = 10;

/// The events or records of which an audit found one thing.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How many there are.
    pub count: u64,
    /// The ids of the first few, with control characters and stray bytes escaped.
    pub sample: Vec<String>,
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
#[non_exhaustive]
pub enum Doubt {
    /// It has no key.
    NoKey,
    /// Only added partitions would explain it.
    PartitionsAdded,
    /// The application chose its timestamp.
    Backdated,
    /// Another producer may have deleted its key.
    ForeignTombstone,
    /// The topic's settings may not be read.
    UnreadableSettings,
}

impl Doubt {
    /// The reason, as a clause for an operator to read.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoKey => "with no key, an event's partition cannot be known",
            Self::PartitionsAdded => {
                "the partition cannot be known, and retention or compaction explains it only if \
             partitions were added since"
            }
            Self::Backdated => {
                "the application chose the timestamp, and no kept event shows the order of the records"
            }
            Self::ForeignTombstone => {
                "another producer writes to this topic, and may have deleted the key"
            }
            Self::UnreadableSettings => {
                "compaction would explain it, so allow this Kafka user DescribeConfigs on the topic"
            }
        }
    }
}

/// What an audit found in one topic.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct AuditReport {
    /// The committed records that were read.
    pub records: u64,
    /// Those of them without an `id` header.
    pub without_id: u64,
    /// The kept events that were compared. Without any, only duplicates can show.
    pub kept_events: u64,
    /// Kept events that are not in the topic, and whose absence retention or compaction explains.
    pub aged_out: u64,
    /// Records whose id had appeared before. A replay shows here.
    pub duplicated: Finding,
    /// Kept events that are not in the topic, and should be.
    pub missing: Finding,
    /// Kept events that lie before an earlier event of their key.
    pub reordered: Finding,
    /// Kept events that are not in the topic, and may be lost or may have aged out.
    pub unknown: Finding,
    /// How many of those each doubt accounts for.
    pub unknown_because: BTreeMap<Doubt, u64>,
}

impl AuditReport {
    /// How many are duplicated, missing or reordered.
    pub fn problems(&self) -> u64 {
        self.duplicated.count + self.missing.count + self.reordered.count
    }
}
