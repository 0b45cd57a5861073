//! What a consumer has seen of a partition's log. By that, the next owner knows the log again.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::record::Sighting;

/// Keeps a copy of the row's topic id and offset. If those differ from the row's, the landmarks are stale.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Landmarks {
    pub(crate) topic_id: Uuid,
    pub(crate) next: Place,
    /// The last end that each leader has reported, until it is reached.
    pub(crate) ends: Vec<Place>,
    /// The furthest record that was read.
    pub(crate) record: Option<Sighting>,
    /// Its timestamp, which is kept when the record is deleted or damaged.
    pub(crate) read_until: Option<i64>,
    /// The record at `next`, if that was read and not handled.
    pub(crate) unfinished: Option<Sighting>,
    pub(crate) forgotten: Option<Forgotten>,
}

/// The first records of a log that is read again. They were handled, but their ids may be pruned.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Forgotten {
    pub(crate) below: i64,
    pub(crate) stamped_before: i64,
}

/// An offset, with a leader epoch that no record below it exceeds.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Place {
    pub(crate) offset: i64,
    pub(crate) epoch: Option<i32>,
}
