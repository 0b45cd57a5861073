//! Looks topics up before sending to them. librdkafka would park a record for a missing topic, and
//! its whole transaction with it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{
    BROKER_DEFAULT, Lookup,
    advice::{MISSING, for_look_alike},
    shape,
};
use rdkafka::metadata::MetadataTopic;

use super::{advice, availability::Availability, producer::Producer};
use crate::{fault::Fault, refusal::HeldTopic};

/// For more topics than this, one list of the whole cluster is quicker than a lookup for each.
const MOST_LOOKUPS: usize = 20;
/// Other events wait while topics are created.
const MOST_CREATIONS: usize = 100;
/// They also wait while held topics are looked at.
const LOOK_TIME: Duration = Duration::from_millis(200);

/// The partition counts of the topics that a producer has found.
#[derive(Default)]
pub(super) struct Topics(HashMap<String, i32>);

impl Topics {
    pub(super) fn partitions(&self, topic: &str) -> Option<i32> {
        self.0.get(topic).copied()
    }

    /// Those of these held topics that now look usable, up to `most`.
    pub(super) fn usable(
        &mut self,
        producer: &Producer,
        held: &[String],
        most: usize,
    ) -> Result<Vec<String>, Fault> {
        let names: Vec<_> = held.iter().map(String::as_str).collect();
        self.refresh(producer, &names)?;
        let mut found: Vec<_> = (held.iter())
            .filter(|topic| self.partitions(topic).is_some())
            .collect();
        fastrand::shuffle(&mut found);
        let (availability, started) = (Availability::new(producer), Instant::now());
        let mut usable = Vec::new();
        for topic in found.into_iter().take(most) {
            if availability.problems(topic)?.is_empty() {
                usable.push(topic.clone());
            }
            if started.elapsed() > LOOK_TIME {
                break;
            }
        }
        Ok(usable)
    }

    /// Asks the cluster about these topics, creates missing ones if the relay is to do so, and
    /// returns those that cannot be used, with the reason.
    pub(super) fn unusable(
        &mut self,
        producer: &Producer,
        topics: &[&str],
    ) -> Result<Vec<HeldTopic>, Fault> {
        let mut unusable = self.refresh(producer, topics)?;
        name_look_alikes(producer, &mut unusable)?;
        Ok(unusable)
    }

    fn refresh(&mut self, producer: &Producer, topics: &[&str]) -> Result<Vec<HeldTopic>, Fault> {
        let (mut unusable, mut missing) = (Vec::new(), Vec::new());
        for (&topic, lookup) in topics.iter().zip(look_up_all(producer, topics)?) {
            self.0.remove(topic);
            match lookup {
                Lookup::Missing => missing.push(topic),
                lookup => unusable.extend(self.note(topic, lookup)),
            }
        }
        let mut problem = match topics.len() > MOST_LOOKUPS {
            true => advice::UNLISTED,
            false => MISSING,
        };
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
        let admin = producer.cluster.admin()?;
        let refused = admin.create(topics, BROKER_DEFAULT, BROKER_DEFAULT, &[]);
        let mut unusable = Vec::new();
        for &topic in topics {
            if let Some((_, code)) = refused.iter().find(|(name, _)| name == topic) {
                unusable.push(HeldTopic::new(topic, advice::for_creation(*code)));
            } else {
                tracing::info!(topic, "created a topic");
                unusable.extend(self.note(topic, producer.cluster.look_up_new(topic)?));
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

/// Among many topics, one that we may not see counts as missing.
pub(super) fn look_up_all(producer: &Producer, topics: &[&str]) -> Result<Vec<Lookup>, Fault> {
    let listed: Option<HashMap<_, _>> = match topics.len() > MOST_LOOKUPS {
        true => {
            let metadata = producer.cluster.metadata(None)?;
            let count =
                |topic: &MetadataTopic| (topic.name().to_owned(), topic.partitions().len() as i32);
            Some(metadata.topics().iter().map(count).collect())
        }
        false => None,
    };
    let look_up = |&topic: &&str| match listed.as_ref().map(|listed| listed.get(topic)) {
        Some(Some(&partitions)) if partitions > 0 => Ok(Lookup::Found { partitions }),
        Some(None) => Ok(Lookup::Missing),
        _ => Ok(producer.cluster.look_up(topic)?),
    };
    topics.iter().map(look_up).collect()
}

/// Corrects the advice for topics that nobody could create.
fn name_look_alikes(producer: &Producer, held: &mut [HeldTopic]) -> Result<(), Fault> {
    if held.iter().any(|held| held.topic.contains(['.', '_'])) {
        let existing = producer.cluster.topics_by_shape()?;
        for held in held {
            match existing.get(&shape(&held.topic)) {
                Some(other) if *other != held.topic => held.error = for_look_alike(other),
                _ => {}
            }
        }
    }
    Ok(())
}
