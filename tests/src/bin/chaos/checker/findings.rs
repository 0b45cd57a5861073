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
    /// Kafka destroyed a record before it was handled, and no gap says so.
    NoGap,
    /// A gap tells of a loss that did not happen.
    FalseGap,
    /// Work that was done again staged its event under another id.
    NewId,
    /// A copy was handled less than a window from another.
    InWindow,
    /// An event reached Kafka with a timestamp that costs it much of its topic's retention.
    Aged,
    /// No relay took over from a dead one.
    StuckLease,
    WrongDiscard,
}

impl Kind {
    pub(crate) const ALL: [Self; 23] = [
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
        Self::NoGap,
        Self::FalseGap,
        Self::NewId,
        Self::InWindow,
        Self::Aged,
        Self::StuckLease,
        Self::WrongDiscard,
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
            Self::NoGap => "destroyed records outside any gap",
            Self::FalseGap => "false gaps",
            Self::NewId => "redone work under new ids",
            Self::InWindow => "copies handled within a window",
            Self::Aged => "events that arrived too old",
            Self::StuckLease => "leases that nobody took over",
            Self::WrongDiscard => "discards that nobody asked for",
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

    /// All of them, one to a line.
    pub(crate) fn in_full(&self) -> String {
        let all = (self.0.iter()).flat_map(|(kind, all)| all.iter().map(move |one| (kind, one)));
        all.map(|(kind, one)| format!("{kind}: {one}\n")).collect()
    }

    pub(crate) fn examples(&self, kind: Kind) -> &[String] {
        let all = self.0.get(&kind).map_or(&[][..], Vec::as_slice);
        &all[..all.len().min(5)]
    }
}
