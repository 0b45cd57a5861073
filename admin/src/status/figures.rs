//! What one look finds. These structs are also the JSON of `status`.

use serde::Serialize;

use super::{concerns::Concern, relay::RelayStatus};
use crate::{consumers::status::ConsumerStatus, gaps::gap::GapList, timers::summary::TimerStatus};

/// One look at the relay, the outbox and the consumers.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// What is wrong, with the worst first. It is empty if all is well.
    pub problems: Vec<Concern>,
    /// Who leads, and how it fares.
    #[serde(flatten)]
    pub relay: RelayStatus,
    /// Each topic that has pending events or is held, with the most events first.
    pub pending: Vec<PendingTopic>,
    /// How many keys wait behind an event that Kafka refused.
    pub held_keys: i64,
    /// The timers that have not fired.
    pub timers: TimerStatus,
    /// Each consumer that reads Kafka or has set messages aside, by name.
    #[serde(rename = "consumer_states")]
    pub consumers: Vec<ConsumerStatus>,
    /// The first 20 gaps that wait for an operator.
    #[serde(flatten)]
    pub gaps: GapList,
    /// The transaction that keeps vacuum from the outbox's dead rows.
    pub oldest_transaction: Option<OpenTransaction>,
}

/// One topic's backlog in the outbox.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PendingTopic {
    /// Its name.
    pub topic: String,
    /// How many events wait.
    pub events: i64,
    /// Whether that number comes from a sample.
    pub estimated: bool,
    /// The age of the oldest.
    pub oldest_seconds: Option<f64>,
    /// Why the whole topic is held.
    pub held: Option<String>,
    /// How many of its keys wait behind an event that Kafka refused.
    pub held_keys: i64,
}

/// A transaction that is open or prepared.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OpenTransaction {
    /// Its age, if this role may see that.
    pub seconds: Option<f64>,
    /// Its process, role and application, or the name that it was prepared as.
    pub who: String,
}

impl Status {
    /// The events in the outbox, and whether that number comes from a sample.
    #[doc(hidden)]
    pub fn backlog(&self) -> (i64, bool) {
        let topics = || self.pending.iter();
        let events = topics().map(|topic| topic.events).sum();
        (events, topics().any(|topic| topic.estimated))
    }
}
