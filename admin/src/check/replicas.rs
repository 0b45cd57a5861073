//! Whether a topic keeps its records, and takes new ones, when one broker is lost.

use oncebox_connect::{
    Error,
    kafka::{Admin, Cluster},
};
use rdkafka::metadata::Metadata;

use super::report::{CheckReport, Verdict};

const CHECK: &str = "replicas";
/// The fewest that allow two copies of each record while one broker is away.
const ENOUGH: usize = 3;

/// Its methods block.
pub(super) struct Replicas<'a> {
    cluster: &'a Cluster,
    admin: Admin,
}

impl<'a> Replicas<'a> {
    pub(super) fn connect(cluster: &'a Cluster) -> Result<Self, Error> {
        Ok(Self {
            cluster,
            admin: cluster.admin()?,
        })
    }

    /// Says nothing of a topic that is missing or forbidden, which another check names.
    pub(super) fn check(&self, topic: &str, report: &mut CheckReport) {
        let Some(metadata) = self.metadata(topic, report) else {
            return;
        };
        let partitions = metadata.topics().iter().flat_map(|t| t.partitions());
        let Some(replicas) = partitions.map(|p| p.replicas().len()).min() else {
            return;
        };
        let in_sync = self.admin.setting(topic, "min.insync.replicas");
        let in_sync = in_sync.ok().flatten().and_then(|n| n.parse().ok());
        match (weakness(replicas, in_sync), in_sync) {
            (Some(weakness), _) => {
                let fix = fix(replicas, metadata.brokers().len());
                report.add(
                    Verdict::Warn,
                    CHECK,
                    format_args!("{topic} {weakness}: {fix}"),
                );
            }
            (None, Some(in_sync)) => report.add(
                Verdict::Ok,
                CHECK,
                format_args!("{topic} has {replicas} replicas and min.insync.replicas={in_sync}"),
            ),
            (None, None) => report.add(
                Verdict::Warn,
                CHECK,
                format_args!(
                    "{topic} has {replicas} replicas, but its min.insync.replicas cannot be read: \
                     see that it is 2, or allow DescribeConfigs on the topic"
                ),
            ),
        }
    }

    /// For the marker topic before the relay has created it.
    pub(super) fn check_planned(&self, topic: &str, report: &mut CheckReport) {
        let brokers = self.metadata(topic, report).map(|m| m.brokers().len());
        if let Some(brokers) = brokers.filter(|&brokers| brokers < ENOUGH) {
            let fix = fix(brokers, brokers);
            report.add(
                Verdict::Warn,
                CHECK,
                format_args!("{topic} will have too few to survive the loss of a broker: {fix}"),
            );
        }
    }

    fn metadata(&self, topic: &str, report: &mut CheckReport) -> Option<Metadata> {
        let metadata = self.cluster.describe(topic);
        let warn = |error| {
            let message = format!("cannot count the replicas of {topic}: {error}");
            report.add(Verdict::Warn, CHECK, message);
        };
        metadata.map_err(warn).ok()
    }
}

/// Why a topic cannot survive the loss of a broker.
fn weakness(replicas: usize, in_sync: Option<usize>) -> Option<String> {
    let (stops, loses) = (
        "the loss of a broker stops publishing",
        "a record may be on one broker alone, and be lost with it",
    );
    Some(match (replicas, in_sync) {
        (..=1, _) => "has 1 replica, so the loss of a broker loses its records".to_owned(),
        (_, Some(..=1)) => format!("has {replicas} replicas and min.insync.replicas=1, so {loses}"),
        (_, Some(in_sync)) if in_sync >= replicas => {
            format!("has {replicas} replicas and min.insync.replicas={in_sync}, so {stops}")
        }
        (2, None) => format!("has 2 replicas, so either {stops}, or {loses}"),
        _ => return None,
    })
}

fn fix(replicas: usize, brokers: usize) -> &'static str {
    match (replicas, brokers) {
        (ENOUGH.., _) => "set min.insync.replicas=2",
        (_, ENOUGH..) => {
            "give it three replicas with kafka-reassign-partitions.sh, and set min.insync.replicas=2"
        }
        _ => "in production, run three brokers, with three replicas and min.insync.replicas=2",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_needs_two_copies_of_each_record_and_a_replica_to_spare() {
        for replicas in 1..=5 {
            for in_sync in 1..=6 {
                let survives = in_sync >= 2 && replicas > in_sync;
                assert_eq!(weakness(replicas, Some(in_sync)).is_none(), survives);
            }
            assert_eq!(weakness(replicas, None).is_none(), replicas >= 3);
        }
    }
}
