//! One assigned partition: how far it is read, handled and stored.

use std::sync::Arc;

use super::offsets::{Load, Offsets};
use crate::record::PartitionId;

pub(crate) struct Partition<S> {
    pub(crate) topic: Arc<str>,
    pub(crate) number: i32,
    pub(crate) offsets: Offsets,
    /// The offset that Postgres is known to hold.
    pub(crate) stored: i64,
    /// Where the log ended when the source last looked.
    pub(crate) log_end: i64,
    /// Handlers are watched for crashes until `stored` reaches this.
    pub(crate) watched_until: i64,
    /// Partitions that the topic no longer has. Nobody is assigned those, so what was set aside
    /// from them runs here.
    pub(crate) stands_in_for: Vec<i32>,
    pub(super) load: Load,
    /// What the source knows about it. It lives here to change under the same lock as the offsets.
    pub(crate) source: S,
}

impl<S> Partition<S> {
    pub(crate) fn new(topic: Arc<str>, number: i32, start: i64, source: S) -> Self {
        Self {
            topic,
            number,
            offsets: Offsets::starting_at(start),
            stored: start,
            log_end: 0,
            watched_until: 0,
            stands_in_for: Vec::new(),
            load: Load::default(),
            source,
        }
    }

    pub(crate) fn id(&self) -> PartitionId {
        (self.topic.to_string(), self.number)
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.stored < self.watched_until
    }
}
