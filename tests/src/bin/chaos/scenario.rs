//! What is run, and what it must show.

use clap::ValueEnum;

use crate::checker::{Findings, Kind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    /// The product as it is meant to be run. Nothing may go wrong
    #[default]
    ExactlyOnce,
    /// A control: the relay without Kafka transactions. Duplicates must show
    AtLeastOnce,
    /// A control: a plain consumer in place of the inbox. Double effects must show
    NoInbox,
    /// Failovers that lose commits. Every surviving row must go out, and lost work be redone once
    AsyncFailover,
}

/// How the faults are spread over a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Profile {
    /// Overlapping faults, with short timeouts
    #[default]
    Storm,
    /// One fault at a time, with the default timeouts. Reports the time to recover from each kind
    Calm,
}

/// How a value is spelled on the command line.
pub(crate) fn name(value: impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("none is skipped");
    value.get_name().to_owned()
}

impl Scenario {
    /// What the scenario exists to provoke. A run without it has proved nothing.
    fn expected(self) -> Option<Kind> {
        match self {
            Self::ExactlyOnce => None,
            Self::AtLeastOnce => Some(Kind::Duplicated),
            Self::NoInbox => Some(Kind::DoubleEffect),
            Self::AsyncFailover => Some(Kind::Forgotten),
        }
    }

    pub(crate) fn allows(self, kind: Kind) -> bool {
        let consequences: &[Kind] = match self {
            Self::ExactlyOnce | Self::AtLeastOnce => &[],
            Self::NoInbox => &[Kind::Imbalance],
            // What Postgres forgot may be in Kafka already, and so may what it forgot to delete.
            // A teller's forgotten debit that was published is still credited.
            Self::AsyncFailover => &[Kind::Phantom, Kind::Duplicated, Kind::Imbalance],
        };
        self.expected() == Some(kind) || consequences.contains(&kind)
    }

    /// Why these findings fail the scenario. Empty if they pass.
    pub(crate) fn objections(self, findings: &Findings) -> Vec<String> {
        let forbidden = Kind::ALL.into_iter().filter(|&kind| !self.allows(kind));
        let found = forbidden.filter(|&kind| findings.count(kind) > 0);
        let missed = self.expected().filter(|&kind| findings.count(kind) == 0);
        (found.map(|kind| format!("{kind}: {}", findings.examples(kind).join("; "))))
            .chain(missed.map(|kind| format!("{kind}: none, though this scenario must show some")))
            .collect()
    }
}
