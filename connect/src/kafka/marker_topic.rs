//! The topic in which a relay notes, with each batch, which batches Kafka has.

use super::{
    advice,
    cluster::{Cluster, Lookup},
    own_topic::{self, Refusal},
};
use crate::error::Error;

/// Small segments, since only closed ones are compacted.
const TOPIC_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("segment.bytes", "52428800")];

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
        self.create(cluster, false)?;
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
        self.create(cluster, true)
    }

    fn create(&self, cluster: &Cluster, rehearse: bool) -> Result<(), Error> {
        let name = &self.0;
        let Some(Refusal { code, command }) =
            own_topic::create(cluster, name, 1, &TOPIC_SETTINGS, rehearse)?
        else {
            return Ok(());
        };
        let fix = match cluster.look_alike(name) {
            Some(other) => format!(
                "{}: give the relay another --name",
                advice::collision(&other)
            ),
            None => format!("Create it with: {command}"),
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
