//! Notices a topic that is made anew. librdkafka would go on reading it at the old offset, and would
//! ignore its leaders for good if their epochs are lower than the earlier topic's.
//!
//! This takes a client of its own. On the member's connections, each question would wait behind a
//! fetch that the broker holds open.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use oncebox_connect::kafka::{
    Context, LoggedIn, Role, Settings,
    ffi::{Described, Topic, describe_topics},
};
use parking_lot::Mutex;
use rdkafka::{
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};
use uuid::Uuid;

use super::{
    lookup::{LOOKUP_TIMEOUT, unavailable},
    partition::Session,
    start_offset::differ,
};
use crate::error::Error;

/// Reading waits for the answer, so a broker that is silent for this long gives way to the next.
const BROKER_TIMEOUT: Duration = Duration::from_secs(2);
/// A shutdown waits for this.
const PEEK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct TopicIds {
    session: Arc<Session>,
    /// It reports no trouble, since the member meets the same.
    client: LoggedIn<BaseConsumer<Context>>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The first id that this session saw for each topic.
    ids: HashMap<String, Uuid>,
    /// The brokers that have not failed yet. The first one is asked.
    brokers: VecDeque<i32>,
    saw_new_topic: bool,
}

impl TopicIds {
    pub(super) fn new(session: &Arc<Session>, settings: &Settings) -> KafkaResult<Self> {
        let mut config = settings.consumer_config(Role::Reader);
        // Otherwise the first open transaction would pass for the end of the log.
        config.set("isolation.level", "read_uncommitted");
        let topic_ids = Self {
            session: session.clone(),
            client: settings.context().into_client(&config)?,
            known: Mutex::default(),
        };
        topic_ids.serve();
        Ok(topic_ids)
    }

    /// Serves the client's log and its errors.
    pub(super) fn serve(&self) {
        while self.client.poll(Duration::from_millis(1)).is_some() {}
    }

    pub(super) fn client(&self) -> &BaseConsumer<Context> {
        &self.client
    }

    pub(super) fn saw_new_topic(&self) -> bool {
        self.known.lock().saw_new_topic
    }

    /// Describes topics that are about to be read.
    pub(super) fn track<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
    ) -> Result<HashMap<String, Topic>, Error> {
        let mut names: Vec<_> = names.cloned().collect();
        names.sort();
        names.dedup();
        let (described, mut topics) = (self.describe(&names)?, HashMap::new());
        for name in names {
            let found = described.get(&name).copied();
            let topic = found
                .unwrap_or(Err(RDKafkaErrorCode::UnknownTopic))
                .map_err(|code| {
                    let doing = format!("look up the id of {name}");
                    unavailable(&doing, KafkaError::MetadataFetch(code))
                })?;
            topics.insert(name, topic);
        }
        Ok(topics)
    }

    /// Succeeds if no tracked topic has given its name to another. One that is merely gone passes,
    /// since what was fetched from it is still worth handling.
    pub(super) fn check(&self) -> Result<(), Error> {
        let names: Vec<_> = self.known.lock().ids.keys().cloned().collect();
        self.describe(&names).map(drop)
    }

    /// Describes topics, and does not wait long.
    pub(super) fn peek(&self, names: &[String]) -> KafkaResult<Described> {
        let described = self.ask(names, PEEK_TIMEOUT)?;
        // A new topic has ended the session, and is no trouble with Kafka.
        let _ = self.compare(&described);
        Ok(described)
    }

    /// The cause of a failed call, which itself often says only that it timed out.
    pub(super) fn explain(&self, error: &KafkaError) -> String {
        self.serve();
        let cause = self.client.context().last_error();
        cause.unwrap_or_else(|| error.to_string())
    }

    fn describe(&self, names: &[String]) -> Result<Described, Error> {
        let described = self
            .ask(names, LOOKUP_TIMEOUT)
            .map_err(|error| unavailable("look up the topics' ids", self.explain(&error)))?;
        self.compare(&described).map(|()| described)
    }

    /// Tracks the topics from now on. Ends the session if one is new: the member holds the earlier
    /// one's offsets and epochs, even if it was never assigned any of its partitions.
    fn compare(&self, described: &Described) -> Result<(), Error> {
        let mut known = self.known.lock();
        let new = described.iter().find(|(name, topic)| {
            topic.is_ok_and(|topic| {
                let first = known.ids.entry((*name).clone()).or_insert(topic.id);
                differ(*first, topic.id)
            })
        });
        let Some((name, _)) = new else {
            return Ok(());
        };
        known.saw_new_topic = true;
        let reason = format!("the topic {name} was made anew, so it is read from its beginning");
        let error = || Error::unavailable(&reason);
        self.session.fail(error());
        Err(error())
    }

    fn ask(&self, names: &[String], longest: Duration) -> KafkaResult<Described> {
        let Some(name) = names.first() else {
            return Ok(Described::new());
        };
        if self.known.lock().brokers.is_empty() {
            self.serve();
            let cluster = self.client.fetch_metadata(Some(name), longest)?;
            let mut brokers: Vec<_> = cluster.brokers().iter().map(|b| b.id()).collect();
            fastrand::shuffle(&mut brokers);
            brokers.sort_by_key(|id| *id != cluster.orig_broker_id());
            self.known.lock().brokers = brokers.into();
        }
        let (broker, is_last) = {
            let brokers = &self.known.lock().brokers;
            (brokers.front().copied(), brokers.len() == 1)
        };
        let broker = broker.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::AllBrokersDown))?;
        let timeout = if is_last { longest } else { BROKER_TIMEOUT };
        describe_topics(self.client.client(), broker, names, timeout)
            .inspect_err(|_| self.known.lock().brokers.retain(|id| *id != broker))
    }
}
