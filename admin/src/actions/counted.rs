//! The rows that an action has counted: as they are shown, and as they are found again.

use std::time::SystemTime;

use oncebox_core::Row;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{error::Result, words::shortened};

/// As many as a page of the console lets one select.
pub(crate) const SHOWN: u32 = 50;

/// What an action is about to change. The history keeps it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Counted {
    /// How many events, topics, messages, timers or gaps.
    pub count: u64,
    /// How many of those messages are in doubt: their effect was begun, and may have happened.
    pub in_doubt: u64,
    /// The first 50.
    pub first: Vec<Target>,
}

/// One row that an action was aimed at. Its texts are for people, and long ones are cut.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Target {
    /// Its id or name.
    pub id: String,
    /// Its topic.
    pub topic: String,
    /// Its key, if it has one.
    pub key: Option<String>,
    /// Its error, its due time or its offsets.
    pub detail: String,
}

impl Target {
    pub(crate) fn new(id: &str, topic: &str, key: Option<&[u8]>, detail: &str) -> Self {
        Self {
            id: shortened(id, 250),
            topic: shortened(topic, 250),
            key: key.map(|key| shortened(key, 250)),
            detail: shortened(detail, 500),
        }
    }
}

/// Names rows exactly as they were counted. One that has failed anew or been replaced has another
/// number or time, and is left alone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Marks {
    pub(crate) seqs: Vec<i64>,
    /// When each failed, or is due.
    pub(crate) times: Vec<SystemTime>,
    /// Only for events, whose `seq` may be another's after a failover.
    pub(crate) ids: Vec<Uuid>,
}

impl Marks {
    /// From the arrays `seqs`, `times` and `ids`, each of which may be null.
    pub(crate) fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            seqs: row.named::<Option<_>>("seqs")?.unwrap_or_default(),
            times: row.named::<Option<_>>("times")?.unwrap_or_default(),
            ids: row.named::<Option<_>>("ids")?.unwrap_or_default(),
        })
    }
}

/// What counting has found.
#[derive(Clone, Debug, Default)]
pub(crate) struct Found {
    pub(crate) counted: Counted,
    /// The ids that were given, and name nothing.
    pub(crate) unknown: Vec<String>,
}

impl Found {
    pub(crate) fn new(count: usize, first: impl IntoIterator<Item = Target>) -> Self {
        let counted = Counted {
            count: count as u64,
            in_doubt: 0,
            first: first.into_iter().take(SHOWN as usize).collect(),
        };
        let unknown = Vec::new();
        Self { counted, unknown }
    }

    /// Notes those of `given` that are not among `found`.
    pub(crate) fn of_ids<Id: Ord + ToString>(mut self, given: Option<&[Id]>, found: &[Id]) -> Self {
        if let Some(given) = given {
            let found = std::collections::BTreeSet::from_iter(found);
            let unknown = given.iter().filter(|id| !found.contains(id));
            self.unknown = unknown.map(Id::to_string).collect();
        }
        self
    }
}
