//! The ways in which a run can go wrong.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// An event that is not in Kafka, a message without its effect, or a poison message not kept.
    Lost,
    Duplicated,
    /// An event or an effect came before an earlier one of its key.
    Reordered,
    /// An event or an effect of a transaction that did not commit, or a timer that was stopped.
    Phantom,
    /// An event under the wrong key or topic, or with an id or a payload that is not its own.
    Mangled,
    /// A timer fired before its time.
    Early,
    /// A timer's time has passed, and it still waits.
    Overdue,
    /// `cancel` returned true with no timer, or false with one that had yet to fire.
    WrongCancel,
    /// A message ran again although nobody asked for that, or more often than was asked.
    WrongRerun,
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
    pub(crate) const ALL: [Self; 16] = [
        Self::Lost,
        Self::Duplicated,
        Self::Reordered,
        Self::Phantom,
        Self::Mangled,
        Self::Early,
        Self::Overdue,
        Self::WrongCancel,
        Self::WrongRerun,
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
            Self::Early => "timers fired early",
            Self::Overdue => "timers left overdue",
            Self::WrongCancel => "wrong answers from cancel",
            Self::WrongRerun => "reruns that nobody asked for",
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
pub(crate) struct Findings(pub(super) BTreeMap<Kind, Vec<String>>);

impl Findings {
    pub(super) fn add(&mut self, kind: Kind, what: String) {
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
