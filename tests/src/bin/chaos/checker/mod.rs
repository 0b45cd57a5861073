//! Compares what the writers were told, what Postgres holds and what Kafka shows.
//!
//! It uses no product code: its evidence comes from plain SQL and from a plain consumer.

mod effects;
mod events;
mod evidence;
mod guest;
mod holds;
mod parcels;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub(crate) use evidence::Evidence;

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
    /// A line for each of the writers' transactions that Postgres aborted.
    pub(crate) aborts: Vec<String>,
    pub(crate) censuses: Vec<Census>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// An event that is not in Kafka, a message without its effect, or a poison message not kept.
    Lost,
    Duplicated,
    /// An event or an effect came before an earlier one of its key.
    Reordered,
    /// An event or an effect of a transaction that did not commit.
    Phantom,
    /// An event under the wrong key or topic, or with an id or a payload that is not its own.
    Mangled,
    DoubleEffect,
    Imbalance,
    /// Postgres acknowledged a commit and no longer has it.
    Forgotten,
    /// An event that Kafka cannot take is not shown as held.
    NotHeld,
    /// A good event, topic or message is held or set aside.
    WronglyHeld,
    /// Postgres aborted a transaction that conflicts with no other of the application's.
    Aborted,
    TooManyBackends,
}

impl Kind {
    pub(crate) const ALL: [Self; 12] = [
        Self::Lost,
        Self::Duplicated,
        Self::Reordered,
        Self::Phantom,
        Self::Mangled,
        Self::DoubleEffect,
        Self::Imbalance,
        Self::Forgotten,
        Self::NotHeld,
        Self::WronglyHeld,
        Self::Aborted,
        Self::TooManyBackends,
    ];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lost => "lost",
            Self::Duplicated => "duplicated",
            Self::Reordered => "reordered",
            Self::Phantom => "phantom",
            Self::Mangled => "wrong key, id or payload",
            Self::DoubleEffect => "double effects",
            Self::Imbalance => "wrong balance total",
            Self::Forgotten => "commits that Postgres forgot",
            Self::NotHeld => "bad events not held",
            Self::WronglyHeld => "good events or messages held",
            Self::Aborted => "application transactions aborted",
            Self::TooManyBackends => "processes over their connection limit",
        })
    }
}

/// Everything that went wrong, each with a line that says where.
#[derive(Debug, Default)]
pub(crate) struct Findings(BTreeMap<Kind, Vec<String>>);

impl Findings {
    fn add(&mut self, kind: Kind, what: String) {
        self.0.entry(kind).or_default().push(what);
    }

    pub(crate) fn count(&self, kind: Kind) -> usize {
        self.0.get(&kind).map_or(0, Vec::len)
    }

    pub(crate) fn examples(&self, kind: Kind) -> &[String] {
        let all = self.0.get(&kind).map_or(&[][..], Vec::as_slice);
        &all[..all.len().min(5)]
    }
}

pub(crate) fn check(testimony: &Testimony, evidence: &Evidence) -> Findings {
    let mut findings = Findings::default();
    events::check(testimony, evidence, &mut findings);
    effects::check(testimony, evidence, &mut findings);
    parcels::check(evidence, &mut findings);
    holds::check(testimony, evidence, &mut findings);
    guest::check(testimony, &mut findings);
    findings
}
