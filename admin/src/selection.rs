//! What an operator's action is aimed at.

use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};

/// Some events, messages, gaps or timers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection<Id> {
    /// These, by the ids that a list gave. If there is none or one is unknown, nothing is changed.
    Ids(Vec<Id>),
    /// All of one topic.
    Topic(String),
}

impl<Id> Selection<Id> {
    /// The ids or the topic, as statements take them. Some would take no ids to mean all.
    pub(crate) fn parts(&self) -> Result<(&[Id], Option<&str>)> {
        match self {
            Self::Ids(ids) if ids.is_empty() => Err(Error::invalid(
                "nothing is selected: give at least one id, or a topic",
            )),
            Self::Ids(ids) => Ok((ids, None)),
            Self::Topic(topic) => Ok((&[], Some(topic))),
        }
    }
}

impl<Id: Serialize> Selection<Id> {
    /// As the history shows it.
    pub(crate) fn to_json(&self) -> Value {
        match self {
            Self::Ids(ids) => json!({ "ids": ids }),
            Self::Topic(topic) => json!({ "topic": topic }),
        }
    }
}
