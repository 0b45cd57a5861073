//! Looks topics up before sending to them. librdkafka would park a record for a missing topic, and
//! its whole transaction with it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use rdkafka::{
    error::RDKafkaErrorCode as Code,
    metadata::{Metadata, MetadataTopic},
    producer::Producer as _,
};

use super::{
    admin::{Admin, BROKER_DEFAULT},
    advice,
    producer::Producer,
};
use crate::fault::{Fault, HeldTopic};

/// Short, so that an unreachable cluster is reported within seconds.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// For more topics than this, one list of the whole cluster is quicker than a lookup for each.
const MOST_LOOKUPS: usize = 20;
/// Other events wait while topics are created.
const MOST_CREATIONS: usize = 100;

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
            Self::Missing => Err(advice::MISSING),
            Self::Forbidden => Err(advice::FORBIDDEN),
            Self::Invalid => Err(advice::INVALID_NAME),
        }
    }
}

impl Producer {
    pub(crate) fn look_up(&self, topic: &str) -> Result<Lookup, Fault> {
        // rdkafka panics on these. Only a row written past our own checks can have them.
        if topic.is_empty() || topic.len() > 249 || topic.starts_with('^') {
            return Ok(Lookup::Invalid);
        }
        let metadata = self.metadata(Some(topic))?;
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
        self.count_brokers().map(drop)
    }

    /// How many brokers are up.
    pub(super) fn count_brokers(&self) -> Result<usize, Fault> {
        // Any topic will do, and a lookup creates nothing.
        Ok(self.metadata(Some("oncebox"))?.brokers().len())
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

    /// The topic that keeps a missing one from being created, if there is one.
    pub(super) fn look_alike(&self, topic: &str) -> Option<String> {
        self.topics_by_shape().ok()?.remove(&shape(topic))
    }

    /// Why a topic is missing and how to mend that.
    #[cfg(feature = "cli")]
    pub(crate) fn explain_missing(&self, topic: &str) -> String {
        let other = self.look_alike(topic);
        other.map_or(advice::MISSING.into(), |other| {
            advice::for_look_alike(&other)
        })
    }

    fn topics_by_shape(&self) -> Result<HashMap<String, String>, Fault> {
        let metadata = self.metadata(None)?;
        let names = metadata.topics().iter().map(MetadataTopic::name);
        Ok(names.map(|name| (shape(name), name.to_owned())).collect())
    }

    pub(super) fn metadata(&self, topic: Option<&str>) -> Result<Metadata, Fault> {
        self.dismissal.check()?;
        let timeout = LOOKUP_TIMEOUT.min(self.config.timeout);
        let metadata = self.inner().client().fetch_metadata(topic, timeout);
        metadata.map_err(|error| self.fault("reach a broker", error))
    }
}

/// Kafka allows only one topic of each shape.
fn shape(topic: &str) -> String {
    topic.replace('.', "_")
}

/// The partition counts of the topics that a producer has found.
#[derive(Default)]
pub(super) struct Topics(HashMap<String, i32>);

impl Topics {
    pub(super) fn partitions(&self, topic: &str) -> Option<i32> {
        self.0.get(topic).copied()
    }

    /// Asks the cluster about these topics, creates missing ones if the relay is to do so, and
    /// returns those that cannot be used.
    pub(super) fn refresh(
        &mut self,
        producer: &Producer,
        topics: &[&str],
    ) -> Result<Vec<HeldTopic>, Fault> {
        let listed: Option<HashMap<_, _>> = match topics.len() > MOST_LOOKUPS {
            true => {
                let metadata = producer.metadata(None)?;
                let count = |topic: &MetadataTopic| {
                    (topic.name().to_owned(), topic.partitions().len() as i32)
                };
                Some(metadata.topics().iter().map(count).collect())
            }
            false => None,
        };
        let (mut unusable, mut missing) = (Vec::new(), Vec::new());
        for &topic in topics {
            self.0.remove(topic);
            let lookup = match listed.as_ref().map(|listed| listed.get(topic)) {
                Some(Some(&partitions)) if partitions > 0 => Lookup::Found { partitions },
                Some(None) => Lookup::Missing,
                _ => producer.look_up(topic)?,
            };
            match lookup {
                Lookup::Missing => missing.push(topic),
                lookup => unusable.extend(self.note(topic, lookup)),
            }
        }
        let mut problem = listed.map_or(advice::MISSING, |_| advice::UNLISTED);
        if producer.config.create_topics && !missing.is_empty() {
            // Those that can never be created must not always come first.
            fastrand::shuffle(&mut missing);
            let now = missing.split_off(missing.len().saturating_sub(MOST_CREATIONS));
            unusable.extend(self.create(producer, &now)?);
            problem = advice::NOT_YET_CREATED;
        }
        unusable.extend(
            missing
                .into_iter()
                .map(|topic| HeldTopic::new(topic, problem)),
        );
        Ok(unusable)
    }

    fn create(&mut self, producer: &Producer, topics: &[&str]) -> Result<Vec<HeldTopic>, Fault> {
        let admin = Admin::connect(&producer.config)?;
        let refused = admin.create(topics, BROKER_DEFAULT, BROKER_DEFAULT, &[]);
        let mut unusable = Vec::new();
        for &topic in topics {
            if let Some((_, code)) = refused.iter().find(|(name, _)| name == topic) {
                unusable.push(HeldTopic::new(topic, advice::for_creation(*code)));
            } else {
                tracing::info!(topic, "created a topic");
                unusable.extend(self.note(topic, producer.look_up_new(topic)?));
            }
        }
        Ok(unusable)
    }

    fn note(&mut self, topic: &str, lookup: Lookup) -> Option<HeldTopic> {
        let count = lookup.partitions();
        self.0.extend(count.map(|count| (topic.to_owned(), count)));
        count.err().map(|problem| HeldTopic::new(topic, problem))
    }
}

/// Corrects the advice for topics that nobody could create.
pub(super) fn name_look_alikes(producer: &Producer, held: &mut [HeldTopic]) -> Result<(), Fault> {
    if held.iter().any(|held| held.topic.contains(['.', '_'])) {
        let existing = producer.topics_by_shape()?;
        for held in held {
            match existing.get(&shape(&held.topic)) {
                Some(other) if *other != held.topic => held.error = advice::for_look_alike(other),
                _ => {}
            }
        }
    }
    Ok(())
}
