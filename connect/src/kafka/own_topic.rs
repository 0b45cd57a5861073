//! Creates a topic that oncebox itself needs.

use rdkafka::error::RDKafkaErrorCode as Code;

use super::{admin::BROKER_DEFAULT, cluster::Cluster};
use crate::error::Error;

/// A marker that is lost with its broker causes duplicates, and a broker's default is one replica.
const REPLICAS: usize = 3;

/// Why Kafka would not create a topic, and the command with which an operator can.
pub(super) struct Refusal {
    pub(super) code: Code,
    pub(super) command: String,
}

/// The first of `settings` is one that the topic must have. To `rehearse` only asks whether
/// Kafka would create it.
pub(super) fn create(
    cluster: &Cluster,
    name: &str,
    partitions: i32,
    settings: &[(&str, &str)],
    rehearse: bool,
) -> Result<Option<Refusal>, Error> {
    let mut admin = cluster.admin()?;
    admin.rehearse = rehearse;
    let replicas = cluster.count_brokers()?.clamp(1, REPLICAS);
    let mut replicated = settings.to_vec();
    replicated.extend((replicas == REPLICAS).then_some(("min.insync.replicas", "2")));
    let create = |replicas, settings| admin.create(&[name], partitions, replicas, settings).pop();
    let refusal = match create(replicas as i32, &replicated) {
        // Some clusters allow only their own number of replicas.
        Some((_, Code::PolicyViolation | Code::InvalidReplicationFactor)) => {
            create(BROKER_DEFAULT, settings)
        }
        refusal => refusal,
    };
    let needed = settings
        .first()
        .map(|(key, value)| format!(" --config {key}={value}"));
    Ok(refusal.map(|(_, code)| Refusal {
        code,
        command: format!(
            "kafka-topics.sh --create --topic {name} --partitions {partitions} --replication-factor {replicas}{}",
            needed.unwrap_or_default()
        ),
    }))
}
