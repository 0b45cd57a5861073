//! Compares what the writers were told, what Postgres holds and what Kafka shows.
//!
//! It uses no product code: its evidence comes from plain SQL and from a plain consumer.

mod effects;
mod events;
mod evidence;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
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

/// All that the writers were told.
#[derive(Clone, Debug, Default)]
pub(crate) struct Testimony {
    pub(crate) transfers: BTreeMap<i64, Told>,
    pub(crate) copies_sent: usize,
    /// Under each, an oversized event and then a small one were committed.
    pub(crate) unsendable_keys: Vec<String>,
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
    /// An event under the wrong key or topic, or with an id that is not its own.
    Mangled,
    DoubleEffect,
    Imbalance,
    /// Postgres acknowledged a commit and no longer has it.
    Forgotten,
}

impl Kind {
    pub(crate) const ALL: [Self; 8] = [
        Self::Lost,
        Self::Duplicated,
        Self::Reordered,
        Self::Phantom,
        Self::Mangled,
        Self::DoubleEffect,
        Self::Imbalance,
        Self::Forgotten,
    ];
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lost => "lost",
            Self::Duplicated => "duplicated",
            Self::Reordered => "reordered",
            Self::Phantom => "phantom",
            Self::Mangled => "wrong key or id",
            Self::DoubleEffect => "double effects",
            Self::Imbalance => "wrong balance total",
            Self::Forgotten => "commits that Postgres forgot",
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
    findings
}
