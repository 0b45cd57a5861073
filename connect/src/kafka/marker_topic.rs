//! The topic in which a relay notes, with each batch, which batches Kafka has.

use rdkafka::error::RDKafkaErrorCode as Code;

use super::{
    admin::{Admin, BROKER_DEFAULT},
    advice,
    cluster::{Cluster, Lookup},
};
use crate::error::Error;

/// Small segments, since only closed ones are compacted.
const TOPIC_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("segment.bytes", "52428800")];
/// A marker that is lost with its broker causes duplicates, and a broker's default is one replica.
const REPLICAS: usize = 3;

/// The topic `oncebox-NAME`. The transactional id is the same text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MarkerTopic(String);

impl MarkerTopic {
    pub fn new(name: &str) -> Self {
        Self(format!("oncebox-{name}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Creates the topic if it is missing, and returns whether it was.
    pub fn ensure(&self, cluster: &Cluster) -> Result<bool, Error> {
        match cluster.look_up(&self.0)? {
            Lookup::Found { .. } => return Ok(false),
            Lookup::Missing => {}
            Lookup::Forbidden | Lookup::Invalid => return Err(self.forbidden()),
        }
        self.create(cluster, &cluster.admin()?)?;
        tracing::info!(topic = self.0, "created the marker topic");
        match cluster.look_up_new(&self.0)? {
            Lookup::Found { .. } => Ok(true),
            _ => Err(Error::kafka(format_args!(
                "the new marker topic {} has not reached every broker",
                self.0
            ))),
        }
    }

    /// Asks whether the topic could be created, and creates nothing.
    pub fn check_creatable(&self, cluster: &Cluster) -> Result<(), Error> {
        let mut admin = cluster.admin()?;
        admin.rehearse = true;
        self.create(cluster, &admin)
    }

    fn create(&self, cluster: &Cluster, admin: &Admin) -> Result<(), Error> {
        let replicas = cluster.count_brokers()?.clamp(1, REPLICAS);
        let mut settings = TOPIC_SETTINGS.to_vec();
        settings.extend((replicas == REPLICAS).then_some(("min.insync.replicas", "2")));
        let create = |replicas, settings| admin.create(&[&self.0], 1, replicas, settings).pop();
        let refusal = match create(replicas as i32, &settings) {
            // Some clusters allow only their own number of replicas.
            Some((_, Code::PolicyViolation | Code::InvalidReplicationFactor)) => {
                create(BROKER_DEFAULT, &TOPIC_SETTINGS)
            }
            refusal => refusal,
        };
        let Some((name, code)) = refusal else {
            return Ok(());
        };
        let fix = match cluster.look_alike(&name) {
            Some(other) => format!(
                "{}: give the relay another --name",
                advice::collision(&other)
            ),
            None => format!(
                "Create it with: kafka-topics.sh --create --topic {name} --partitions 1 \
                 --replication-factor {replicas} --config cleanup.policy=compact"
            ),
        };
        Err(Error::kafka(format_args!(
            "cannot create the relay's marker topic {name} ({code}). {fix}"
        )))
    }

    /// Fails if retention could delete the last marker. False if we may not find out.
    pub fn check_policy(&self, cluster: &Cluster) -> Result<bool, Error> {
        let policy = cluster.admin()?.setting(&self.0, "cleanup.policy");
        match policy
            .map_err(|error| cluster.error("read the marker topic's settings", error))?
            .as_deref()
        {
            Some("compact") => Ok(true),
            None => Ok(false),
            Some(other) => Err(Error::kafka(format_args!(
                "the marker topic {} has cleanup.policy={other}, so Kafka could delete the record that prevents \
                 duplicates: set cleanup.policy=compact",
                self.0
            ))),
        }
    }

    pub fn forbidden(&self) -> Error {
        Error::kafka(format_args!(
            "the relay may not use its marker topic: allow its Kafka user Read, Write and DescribeConfigs on the \
             topic {}; or run with --delivery at-least-once",
            self.0
        ))
    }
}
