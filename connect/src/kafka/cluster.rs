//! Questions about a cluster and its topics, asked through a producer.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig,
    error::{KafkaResult, RDKafkaErrorCode as Code},
    metadata::{Metadata, MetadataTopic},
    producer::{Producer, ProducerContext, ThreadedProducer},
};

use super::{
    admin::Admin,
    advice,
    cancellation::Cancellation,
    context::Context,
    ffi::{self, LoggedIn, Right},
    settings::{Role, Settings, creation_error},
};
use crate::error::{Error, ErrorKind};

/// Short, so that an unreachable cluster is reported within seconds.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// What the cluster says about a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    Found { partitions: i32 },
    Missing,
    Forbidden,
    Invalid,
}

impl Lookup {
    /// The number of partitions, or what is wrong and how to mend it.
    pub fn partitions(self) -> Result<i32, &'static str> {
        match self {
            Self::Found { partitions } => Ok(partitions),
            Self::Missing => Err(advice::MISSING),
            Self::Forbidden => Err(advice::FORBIDDEN),
            Self::Invalid => Err(advice::INVALID_NAME),
        }
    }
}

/// A cluster, as one client sees it. Its methods block.
pub struct Cluster {
    client: Arc<dyn AnyProducer>,
    context: Context,
    settings: Settings,
    timeout: Duration,
    cancellation: Cancellation,
}

impl Cluster {
    /// Makes a client that only asks questions. It connects when it is first asked one.
    pub fn connect(settings: &Settings, timeout: Duration) -> Result<Self, Error> {
        let config = asking_config(settings, &[("reconnect.backoff.max.ms", "1000")]);
        let context = settings.context();
        let client: LoggedIn<ThreadedProducer<_>> =
            (context.clone().into_client(&config)).map_err(creation_error)?;
        let cancellation = Cancellation::default();
        Ok(Self::through(
            Arc::new(client),
            context,
            settings,
            timeout,
            cancellation,
        ))
    }

    /// Asks through `producer`, which so learns the answers too. `context` is a clone of the one
    /// that gets its errors.
    pub fn through(
        producer: Arc<LoggedIn<ThreadedProducer<impl ProducerContext + 'static>>>,
        context: Context,
        settings: &Settings,
        timeout: Duration,
        cancellation: Cancellation,
    ) -> Self {
        Self {
            client: producer,
            context,
            settings: settings.clone(),
            timeout,
            cancellation,
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// A new admin client with the same settings.
    pub fn admin(&self) -> Result<Admin, Error> {
        Admin::connect(&self.settings, self.timeout)
    }

    pub fn look_up(&self, topic: &str) -> Result<Lookup, Error> {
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
            Some(code) => Err(self.error(&format!("look up topic {topic:?}"), code)),
        }
    }

    /// Fails unless a broker answers.
    pub fn reach(&self) -> Result<(), Error> {
        self.count_brokers().map(drop)
    }

    /// How many brokers are up.
    pub(super) fn count_brokers(&self) -> Result<usize, Error> {
        // Any topic will do, and a lookup creates nothing.
        Ok(self.metadata(Some("oncebox"))?.brokers().len())
    }

    /// Looks up a topic that was just created, and may not have reached every broker yet.
    pub fn look_up_new(&self, topic: &str) -> Result<Lookup, Error> {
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
    pub fn explain_missing(&self, topic: &str) -> String {
        let other = self.look_alike(topic);
        other.map_or(advice::MISSING.into(), |other| {
            advice::for_look_alike(&other)
        })
    }

    /// Each topic's name, under its [`shape`].
    pub fn topics_by_shape(&self) -> Result<HashMap<String, String>, Error> {
        let metadata = self.metadata(None)?;
        let names = metadata.topics().iter().map(MetadataTopic::name);
        Ok(names.map(|name| (shape(name), name.to_owned())).collect())
    }

    /// The brokers, and one topic or all.
    pub fn metadata(&self, topic: Option<&str>) -> Result<Metadata, Error> {
        self.cancellation.check()?;
        let timeout = LOOKUP_TIMEOUT.min(self.timeout);
        let metadata = self.client.metadata(topic, timeout);
        metadata.map_err(|error| self.error("reach a broker", error))
    }

    /// As [`Self::metadata`], but it waits for the whole timeout and leaves the error as it is.
    pub fn describe(&self, topic: &str) -> KafkaResult<Metadata> {
        self.client.metadata(Some(topic), self.timeout)
    }

    /// The names of the `wanted` rights that we lack. `None` if the cluster does not say.
    pub fn lacking_rights(&self, topic: &str, wanted: &[Right]) -> Option<Vec<&'static str>> {
        self.client.lacking_rights(topic, wanted, self.timeout)
    }

    /// The error for a failed attempt to do `what`.
    pub fn error(&self, what: &str, error: impl fmt::Display) -> Error {
        let cause = match self.client.fatal_error() {
            Some((Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch, _)) => {
                return Error::new(ErrorKind::Fenced, "fenced");
            }
            Some((_, reason)) => Some(reason),
            None => self.context.last_error(),
        };
        let brokers = self.settings.get("bootstrap.servers").unwrap_or_default();
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        Error::kafka(format_args!(
            "Kafka at {brokers}: cannot {what}: {error}{cause}"
        ))
    }
}

/// The user's settings over these defaults, for a producer that only asks questions.
pub(super) fn asking_config(settings: &Settings, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = settings.config(Role::Producer, defaults);
    // librdkafka refuses transactions with more than five.
    config.remove("max.in.flight.requests.per.connection");
    config
}

/// Kafka allows only one topic of each shape.
pub fn shape(topic: &str) -> String {
    topic.replace('.', "_")
}

/// Keeps the type of a producer's callbacks out of everything that takes a [`Cluster`].
trait AnyProducer: Send + Sync {
    fn metadata(&self, topic: Option<&str>, timeout: Duration) -> KafkaResult<Metadata>;
    fn fatal_error(&self) -> Option<(Code, String)>;
    fn lacking_rights(
        &self,
        topic: &str,
        wanted: &[Right],
        timeout: Duration,
    ) -> Option<Vec<&'static str>>;
}

impl<C: ProducerContext + 'static> AnyProducer for LoggedIn<ThreadedProducer<C>> {
    fn metadata(&self, topic: Option<&str>, timeout: Duration) -> KafkaResult<Metadata> {
        self.client().fetch_metadata(topic, timeout)
    }

    fn fatal_error(&self) -> Option<(Code, String)> {
        self.client().fatal_error()
    }

    fn lacking_rights(
        &self,
        topic: &str,
        wanted: &[Right],
        timeout: Duration,
    ) -> Option<Vec<&'static str>> {
        ffi::lacking_rights(self.client(), topic, wanted, timeout)
    }
}
