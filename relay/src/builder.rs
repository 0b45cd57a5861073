//! The relay's settings.

use std::{path::PathBuf, sync::Arc, time::Duration};

use oncebox_connect::{OAuthToken, kafka, postgres::Target};
use oncebox_driver::{Schema, Tag};

use crate::{error::Error, publish::Producer, relay::Relay};

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(6);
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const DEFAULT_BATCH_EVENTS: u32 = 30_000;
pub(crate) const DEFAULT_BATCH_BYTES: u64 = 8 << 20;

/// What a consumer can see after a relay has crashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Delivery {
    /// Each event once, for `read_committed` consumers. Uses Kafka transactions.
    #[default]
    ExactlyOnce,
    /// Possibly a batch again, with the same ids. For clusters without transactions.
    AtLeastOnce,
}

/// Checked settings, shared by the parts of a relay.
#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) database: Target,
    /// Marks this relay's transactions on the server.
    pub(crate) tag: Tag,
    pub(crate) schema: Schema,
    pub(crate) kafka: kafka::Settings,
    pub(crate) name: Option<String>,
    pub(crate) delivery: Delivery,
    pub(crate) lease: Duration,
    pub(crate) timeout: Duration,
    pub(crate) batch_events: u32,
    pub(crate) batch_bytes: u64,
    pub(crate) keep_published: Option<Duration>,
    pub(crate) create_topics: bool,
}

/// Sets up a [`Relay`]. Each method matches a flag of `oncebox relay`.
#[must_use]
pub struct RelayBuilder {
    /// The first bad setting waits here for `build`.
    config: Result<Config, Error>,
}

impl RelayBuilder {
    pub(crate) fn new(database_url: &str, brokers: &str) -> Self {
        let mut kafka = kafka::Settings::default();
        let config = (|| {
            if !brokers.is_empty() {
                kafka.set("bootstrap.servers", brokers)?;
            }
            Ok(Config::new(Target::parse(database_url)?, kafka))
        })();
        Self { config }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn from_parts(database: Target, kafka: kafka::Settings) -> Self {
        Self {
            config: Ok(Config::new(database, kafka)),
        }
    }

    /// The schema of the outbox: `oncebox` by default.
    pub fn schema(self, schema: Schema) -> Self {
        self.with(|config| config.schema = schema)
    }

    /// Makes the transactional id and the marker topic `oncebox-NAME`. No two outboxes may share a
    /// name. The default is a random one, stored in the schema.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with(|config| config.name = Some(name.into()))
    }

    /// Exactly once by default. The relay never falls back by itself.
    pub fn delivery(self, delivery: Delivery) -> Self {
        self.with(|config| config.delivery = delivery)
    }

    /// How long a silent leader keeps the standbys waiting: 6 seconds by default.
    pub fn lease(self, lease: Duration) -> Self {
        self.with(|config| config.lease = lease)
    }

    /// How long to wait for Postgres or Kafka before starting afresh: 15 seconds by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.timeout = timeout)
    }

    /// The most events in a batch: 30,000 by default. A batch never waits to fill up.
    pub fn batch_events(self, events: u32) -> Self {
        self.with(|config| config.batch_events = events)
    }

    /// The most bytes in a batch of several events: 8 MiB by default.
    pub fn batch_bytes(self, bytes: u64) -> Self {
        self.with(|config| config.batch_bytes = bytes)
    }

    /// Keeps published events this long, for `oncebox replay` and `oncebox audit`. Off by default.
    pub fn keep_published(self, period: Duration) -> Self {
        self.with(|config| config.keep_published = Some(period))
    }

    /// Creates a missing topic with the broker's defaults, instead of holding its events.
    pub fn create_topics(self, create: bool) -> Self {
        self.with(|config| config.create_topics = create)
    }

    /// Sets a Kafka client property. [`build`](Self::build) refuses one that would break a promise.
    pub fn kafka_setting(self, key: &str, value: &str) -> Self {
        self.try_with(|config| Ok(config.kafka.set(key, value)?))
    }

    /// Reads Kafka client properties from a file, in librdkafka's or Java's spelling.
    pub fn kafka_config(self, path: impl Into<PathBuf>) -> Self {
        self.try_with(|config| Ok(config.kafka.load_file(&path.into())?))
    }

    /// Supplies tokens for `sasl.mechanism=OAUTHBEARER`. `source` runs on a thread of its own, so it may block.
    pub fn oauth_tokens(
        self,
        source: impl Fn() -> Result<OAuthToken, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.with(|config| config.kafka.set_token_source(source))
    }

    /// Checks the settings. Connects to nothing yet.
    ///
    /// # Errors
    /// For the first setting that is wrong.
    pub fn build(self) -> Result<Relay, Error> {
        Ok(Relay::new(Arc::new(self.into_config()?)))
    }

    pub(crate) fn into_config(self) -> Result<Config, Error> {
        let config = self.config?;
        config.kafka.check()?;
        config.check().map_err(Error::settings)?;
        Producer::check_settings(&config)?;
        Ok(config)
    }

    fn with(self, change: impl FnOnce(&mut Config)) -> Self {
        self.try_with(|config| {
            change(config);
            Ok(())
        })
    }

    fn try_with(self, change: impl FnOnce(&mut Config) -> Result<(), Error>) -> Self {
        Self {
            config: self
                .config
                .and_then(|mut config| change(&mut config).map(|()| config)),
        }
    }
}

impl Config {
    fn new(database: Target, kafka: kafka::Settings) -> Self {
        Self {
            database,
            tag: Tag::unique(),
            schema: Schema::default(),
            kafka,
            name: None,
            delivery: Delivery::default(),
            lease: DEFAULT_LEASE,
            timeout: DEFAULT_TIMEOUT,
            batch_events: DEFAULT_BATCH_EVENTS,
            batch_bytes: DEFAULT_BATCH_BYTES,
            keep_published: None,
            create_topics: false,
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        let seconds = Duration::from_secs;
        let is_name = |name: &String| {
            (1..=200).contains(&name.len())
                && name
                    .bytes()
                    .all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
        };
        let rules = [
            (
                self.kafka.get("bootstrap.servers").is_some(),
                "no Kafka brokers: give --brokers HOST:PORT, or set KAFKA_BROKERS",
            ),
            (
                self.name.as_ref().is_none_or(is_name),
                "the name must be 1 to 200 ASCII letters, digits, '.', '_' or '-'",
            ),
            (
                (seconds(1)..=seconds(3600)).contains(&self.lease),
                "the lease must be between 1s and 1h",
            ),
            // A transaction may last twice as long, and brokers allow 15 minutes.
            (
                (seconds(1)..=seconds(300)).contains(&self.timeout),
                "the timeout must be between 1s and 5m",
            ),
            (
                (1..=1_000_000).contains(&self.batch_events),
                "a batch must hold between 1 and 1,000,000 events",
            ),
            (
                (1..=1 << 30).contains(&self.batch_bytes),
                "a batch must hold between 1 byte and 1 GiB",
            ),
            (
                self.keep_published
                    .is_none_or(|period| (seconds(1)..=seconds(3_200_000_000)).contains(&period)),
                "published events can be kept for between 1s and 100 years",
            ),
        ];
        rules
            .into_iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, problem)| Err(problem))
    }
}
