//! Why a term of leadership ended. The answer to each is the same: recover.

use std::fmt;

use crate::{
    error::{Error, ErrorKind},
    refusal::Refusal,
};

#[derive(Debug)]
pub(crate) enum Fault {
    /// The stamp changed: another leader, an operator, or a database that went back in time.
    Outdated,
    /// Nothing failed, but the producer must not be used again.
    ProducerSpent,
    /// Another producer took our transactional id.
    Fenced,
    /// Kafka cannot take part of the oldest batch that is not yet published.
    Refused(Refusal),
    /// An outage or a fault in the set-up. Never counted against an event.
    Failed(Error),
}

impl Fault {
    pub(crate) fn kafka(message: impl fmt::Display) -> Self {
        Self::Failed(Error::kafka(message))
    }

    /// Every value of [`Self::cause`].
    pub(crate) const CAUSES: [&str; 6] = [
        "outdated",
        "producer_spent",
        "fenced",
        "refused",
        "kafka",
        "postgres",
    ];

    /// The value of the label `cause` in metrics.
    pub(crate) fn cause(&self) -> &'static str {
        match self {
            Self::Outdated => "outdated",
            Self::ProducerSpent => "producer_spent",
            Self::Fenced => "fenced",
            Self::Refused(_) => "refused",
            Self::Failed(error) if error.kind() == ErrorKind::Kafka => "kafka",
            Self::Failed(_) => "postgres",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            other => f.write_str(other.cause()),
        }
    }
}

impl std::error::Error for Fault {}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<oncebox_core::DatabaseError> for Fault {
    fn from(error: oncebox_core::DatabaseError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<oncebox_connect::Error> for Fault {
    fn from(error: oncebox_connect::Error) -> Self {
        match error.kind() {
            oncebox_connect::ErrorKind::Fenced => Self::Fenced,
            oncebox_connect::ErrorKind::Cancelled => Self::Outdated,
            _ => Self::Failed(error.into()),
        }
    }
}

/// Marks a step of the protocol, for whoever traces the target `oncebox_relay::step`.
pub(crate) fn step(name: &'static str) {
    tracing::trace!(target: "oncebox_relay::step", step = name);
}
