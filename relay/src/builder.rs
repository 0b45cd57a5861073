//! Collects and checks a relay's settings.

use std::{path::PathBuf, sync::Arc, time::Duration};

use oncebox_connect::{OAuthToken, PasswordSource, kafka, postgres::Target};
use oncebox_core::Schema;

use crate::{
    config::{Config, DEFAULT_LEASE, Delivery},
    error::Error,
    publish::Producer,
    relay::Relay,
};

/// Sets up a [`Relay`]. Each method matches a flag of `oncebox relay`.
#[must_use]
pub struct RelayBuilder {
    /// A bad connection string waits here for `build`.
    config: Result<Config, Error>,
    lease: Option<Duration>,
}

impl Relay {
    /// Starts from a Postgres connection string and Kafka's `HOST:PORT,...`.
    pub fn builder(database_url: impl AsRef<str>, brokers: impl AsRef<str>) -> RelayBuilder {
        let database = Target::parse(database_url.as_ref()).map_err(Error::from);
        RelayBuilder::from_parts(database, kafka::Settings::default())
            .kafka_setting("bootstrap.servers", brokers.as_ref())
    }
}

impl RelayBuilder {
    pub(crate) fn from_parts(database: Result<Target, Error>, kafka: kafka::Settings) -> Self {
        let config = database.map(|database| Config::new(database, kafka));
        Self {
            config,
            lease: None,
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

    /// How long a silent leader keeps the standbys waiting: 6 seconds by default, and 15 in a fleet.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = Some(lease);
        self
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

    /// Takes Postgres's password from this source, for logins that expire.
    pub fn database_passwords(self, source: PasswordSource) -> Self {
        self.with(|config| config.database = config.database.clone().with_passwords(source))
    }

    /// Sets a Kafka client property. [`build`](Self::build) refuses one that would break a promise.
    pub fn kafka_setting(self, key: &str, value: &str) -> Self {
        self.with(|config| config.kafka.set(key, value))
    }

    /// Reads Kafka client properties from a file, in librdkafka's or Java's spelling.
    pub fn kafka_config(self, path: impl Into<PathBuf>) -> Self {
        self.with(|config| config.kafka.load_file(&path.into()))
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
        let config = self.checked(DEFAULT_LEASE)?;
        Producer::check_settings(&config)?;
        Ok(config)
    }

    pub(crate) fn checked(self, default_lease: Duration) -> Result<Config, Error> {
        let mut config = self.config?;
        config.lease = self.lease.unwrap_or(default_lease);
        config.kafka.check()?;
        config.check().map_err(Error::settings)?;
        Ok(config)
    }

    fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        if let Ok(config) = &mut self.config {
            change(config);
        }
        self
    }
}
