//! The failures that a retry or a discard will act on.

use serde_json::Value;

use super::filter::FailedFilter;
use crate::{
    error::{Error, Result},
    selection::Selection,
};

/// Failures that were counted. An action on them leaves out whatever has failed since.
#[derive(Clone, Debug)]
pub struct Chosen<Id> {
    /// Oldest first.
    pub(super) ids: Vec<Id>,
    /// For events, each one's place in the outbox, since several can have one id.
    pub(super) seqs: Vec<i64>,
    /// The held topics among them.
    pub(super) topics: Vec<String>,
    /// The events of a held topic that was chosen by its name alone, and the `seq` of the last.
    /// A discard takes them all.
    pub(super) behind_topic: Option<(u64, i64)>,
    pub(super) selection: Value,
}

impl<Id> Chosen<Id> {
    /// How many events or messages.
    pub fn count(&self) -> u64 {
        self.ids.len() as u64
    }

    /// How many a discard would give up, which for a held topic is all that wait for it.
    pub fn count_to_discard(&self) -> u64 {
        self.behind_topic.map_or(self.count(), |(events, _)| events)
    }

    /// How many whole topics are held among them.
    pub fn held_topics(&self) -> u64 {
        self.topics.len() as u64
    }

    pub(super) fn of_ids(ids: Vec<Id>, selection: Value) -> Self {
        Self {
            ids,
            seqs: Vec::new(),
            topics: Vec::new(),
            behind_topic: None,
            selection,
        }
    }
}

/// Failures by their ids, or by conditions. A [`Selection`] and a [`FailedFilter`] both convert to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Choice<Id> {
    /// These. If there is none or one is unknown, nothing is changed.
    Ids(Vec<Id>),
    /// All that match.
    Matching(FailedFilter),
}

impl<Id> From<Selection<Id>> for Choice<Id> {
    fn from(selection: Selection<Id>) -> Self {
        match selection {
            Selection::Ids(ids) => Self::Ids(ids),
            Selection::Topic(topic) => Self::Matching(FailedFilter::default().topic(topic)),
        }
    }
}

impl<Id> From<FailedFilter> for Choice<Id> {
    fn from(filter: FailedFilter) -> Self {
        Self::Matching(filter)
    }
}

impl<Id> Choice<Id> {
    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Ids(ids) if ids.is_empty() => Err(Error::invalid(
                "nothing is selected: give at least one id, or a topic",
            )),
            Self::Matching(filter) if filter.discarded => Err(Error::invalid(
                "what was discarded cannot be retried or discarded again",
            )),
            _ => Ok(()),
        }
    }
}
