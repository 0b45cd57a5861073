//! Looks topics up before sending to them. librdkafka would park a record for a missing topic, and
//! its whole transaction with it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use rdkafka::{error::RDKafkaErrorCode as Code, producer::Producer as _};

use super::{
    Producer,
    admin::{Admin, BROKER_DEFAULT},
};
use crate::fault::Fault;

/// Short, so that an unreachable cluster is reported within seconds.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// What the cluster says about a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    Found { partitions: i32 },
    Missing,
    Forbidden,
    Invalid,
}

impl Lookup {
    /// The number of partitions, or what is wrong and how to mend it.
    pub(crate) fn partitions(self) -> Result<i32, &'static str> {
        match self {
            Self::Found { partitions } => Ok(partitions),
            Self::Missing => Err(
                "the topic does not exist: create it, or discard its events if the name is wrong",
            ),
            Self::Forbidden => Err(FORBIDDEN),
            Self::Invalid => Err("Kafka does not allow this topic name: discard its events"),
        }
    }
}

impl Producer {
    pub(crate) fn look_up(&self, topic: &str) -> Result<Lookup, Fault> {
        self.dismissal.check()?;
        // rdkafka panics on these. Only a row written past our own checks can have them.
        if topic.is_empty() || topic.len() > 249 || topic.starts_with('^') {
            return Ok(Lookup::Invalid);
        }
        let metadata = self
            .inner()
            .client()
            .fetch_metadata(Some(topic), LOOKUP_TIMEOUT.min(self.config.timeout));
        let metadata = metadata.map_err(|error| self.fault("reach a broker", error))?;
        let Some(found) = metadata.topics().first() else {
            return Ok(Lookup::Invalid);
        };
        match found.error().map(Code::from) {
            None => Ok(Lookup::Found {
                partitions: found.partitions().len() as i32,
            }),
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(Lookup::Missing),
            Some(Code::TopicAuthorizationFailed) => Ok(Lookup::Forbidden),
            Some(Code::InvalidTopic) => Ok(Lookup::Invalid),
            Some(code) => Err(self.fault(&format!("look up topic {topic:?}"), code)),
        }
    }

    /// Fails unless a broker answers.
    pub(crate) fn reach_cluster(&self) -> Result<(), Fault> {
        // Any answer will do, and a lookup creates nothing.
        self.look_up("oncebox").map(drop)
    }

    /// Looks up a topic that was just created, and may not have reached every broker yet.
    pub(super) fn look_up_new(&self, topic: &str) -> Result<Lookup, Fault> {
        let started = Instant::now();
        loop {
            match self.look_up(topic)? {
                Lookup::Missing if started.elapsed() < LOOKUP_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(25))
                }
                lookup => return Ok(lookup),
            }
        }
    }
}

/// The partition counts of the topics that this producer has found.
#[derive(Default)]
pub(super) struct Topics(HashMap<String, i32>);

impl Topics {
    /// The topic's number of partitions, or why it cannot be used. Asks the cluster only if the
    /// topic is new to us, or has seemed to lack `highest_partition`.
    pub(super) fn partitions(
        &mut self,
        producer: &Producer,
        topic: &str,
        highest_partition: i32,
    ) -> Result<Result<i32, String>, Fault> {
        if let Some(&known) = self
            .0
            .get(topic)
            .filter(|&&known| highest_partition < known)
        {
            return Ok(Ok(known));
        }
        let mut lookup = producer.look_up(topic)?;
        if lookup == Lookup::Missing && producer.config.create_topics {
            if let Err(error) = Admin::connect(&producer.config)?.create(topic, BROKER_DEFAULT, &[])
            {
                return Ok(Err(format!(
                    "the topic does not exist, and creating it failed ({error}): create it"
                )));
            }
            tracing::info!(topic, "created a topic");
            lookup = producer.look_up_new(topic)?;
        }
        let partitions = lookup.partitions().map_err(str::to_owned);
        self.0
            .extend(partitions.iter().map(|&count| (topic.to_owned(), count)));
        Ok(partitions)
    }
}

pub(super) const FORBIDDEN: &str =
    "the relay may not write to the topic: allow its Kafka user Write on it";
