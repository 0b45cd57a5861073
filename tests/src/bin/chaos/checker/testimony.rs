//! What the writers were told, and what the faults saw.

use std::collections::{BTreeMap, BTreeSet};

use oncebox_harness::Record;
use uuid::Uuid;

use crate::feed::{Loss, Restore, Sent};
use crate::rerun::Asked;

/// What the one who started a transfer knows of its fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Told {
    /// Kafka acknowledged the request.
    Queued,
    /// Kafka acknowledged it, behind an unreadable message of the same key.
    BehindPoison,
    Committed,
    /// No commit was ever sent.
    RolledBack,
    /// A commit was sent, and no answer came.
    Unknown,
}

/// The most backends that Postgres had for one process, while a fault kept them waiting.
#[derive(Clone, Debug)]
pub(crate) struct Census {
    pub(crate) node: String,
    pub(crate) fault: String,
    pub(crate) backends: usize,
    pub(crate) allowed: usize,
}

/// All that the writers were told, and that the faults saw.
#[derive(Clone, Debug, Default)]
pub(crate) struct Testimony {
    pub(crate) transfers: BTreeMap<i64, Told>,
    pub(crate) copies_sent: usize,
    /// Under each, an oversized event and then a small one were committed.
    pub(crate) unsendable_keys: Vec<String>,
    /// The topics that were created during the run.
    pub(crate) new_topics: BTreeSet<String>,
    /// The timers that were committed well before their time, and that no one touched again.
    pub(crate) punctual_timers: BTreeSet<Uuid>,
    /// A line for each of the writers' transactions that Postgres aborted.
    pub(crate) aborts: Vec<String>,
    /// Each consumer's are in the order in which they were asked for.
    pub(crate) reruns: Vec<Asked>,
    pub(crate) censuses: Vec<Census>,
    /// What each topic for parcels held just before it was deleted.
    pub(crate) deleted_parcels: Vec<(String, Record)>,
    /// Each feed's are in the order of their numbers.
    pub(crate) readings: Vec<Sent>,
    /// In the order in which they happened.
    pub(crate) losses: Vec<Loss>,
    pub(crate) restores: Vec<Restore>,
    /// The seconds of each step back of the clock after which no relay took over.
    pub(crate) stuck_leases: Vec<i64>,
}
