//! Finds partitions that take no records because their brokers are down.

use std::cell::OnceCell;

use oncebox_connect::kafka::Admin;
use rdkafka::metadata::MetadataTopic;

use super::producer::Producer;
use crate::fault::Fault;

/// Assumed where we may not read a topic's settings.
const USUAL_MIN_IN_SYNC: usize = 2;

/// For one round of questions, which share an admin client if they need one.
pub(super) struct Availability<'a> {
    producer: &'a Producer,
    admin: OnceCell<Option<Admin>>,
}

impl<'a> Availability<'a> {
    pub(super) fn new(producer: &'a Producer) -> Self {
        let admin = OnceCell::new();
        Self { producer, admin }
    }

    /// Each such partition of `topic`, and what is wrong with it.
    pub(super) fn problems(&self, topic: &str) -> Result<Vec<(i32, String)>, Fault> {
        let metadata = self.producer.cluster.metadata(Some(topic))?;
        let needed = OnceCell::new();
        let mut problems = Vec::new();
        for partition in metadata.topics().iter().flat_map(MetadataTopic::partitions) {
            let (id, brokers, in_sync) =
                (partition.id(), partition.replicas(), partition.isr().len());
            let problem = if partition.leader() < 0 {
                "has no leader"
            } else if in_sync < brokers.len()
                && in_sync < *needed.get_or_init(|| self.min_in_sync(topic))
            {
                "has fewer replicas in sync than its min.insync.replicas"
            } else {
                continue;
            };
            let fix = format!("bring back those of the brokers {brokers:?} that are down");
            problems.push((id, format!("partition {id} of the topic {problem}: {fix}")));
        }
        Ok(problems)
    }

    fn min_in_sync(&self, topic: &str) -> usize {
        let admin = self
            .admin
            .get_or_init(|| self.producer.cluster.admin().ok());
        let read = |admin: &Admin| {
            admin
                .setting(topic, "min.insync.replicas")
                .ok()??
                .parse()
                .ok()
        };
        admin.as_ref().and_then(read).unwrap_or(USUAL_MIN_IN_SYNC)
    }
}
