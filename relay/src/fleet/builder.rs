//! Collects and checks the settings of a fleet's process.

use std::path::PathBuf;

use oncebox_connect::{OAuthToken, kafka};

use super::run::{Bounds, Fleet};
use crate::{
    config::{NAME_RULE, is_name},
    error::Error,
};

pub(crate) const DEFAULT_CONNECTIONS: u32 = 64;
pub(crate) const DEFAULT_PRODUCERS: u32 = 48;
pub(crate) const DEFAULT_BACKLOGS: u32 = 2;

/// Sets up a [`Fleet`]. Its Kafka settings serve the group, and are where each outbox's start from.
#[must_use]
pub struct FleetBuilder {
    name: String,
    kafka: kafka::Settings,
    bounds: Bounds,
}

impl Fleet {
    /// Processes with the same `name` share their outboxes out among them. `brokers` is Kafka's `HOST:PORT,...`.
    pub fn builder(name: impl Into<String>, brokers: impl AsRef<str>) -> FleetBuilder {
        FleetBuilder::from_parts(name.into(), kafka::Settings::default())
            .kafka_setting("bootstrap.servers", brokers.as_ref())
    }
}

impl FleetBuilder {
    pub(crate) fn from_parts(name: String, kafka: kafka::Settings) -> Self {
        let bounds = Bounds {
            connections: DEFAULT_CONNECTIONS,
            producers: DEFAULT_PRODUCERS,
            backlogs: DEFAULT_BACKLOGS,
        };
        Self {
            name,
            kafka,
            bounds,
        }
    }

    /// The most connections to each Postgres server: 64 by default. With more outboxes than that, they take turns.
    pub fn connections_per_server(mut self, most: u32) -> Self {
        self.bounds.connections = most;
        self
    }

    /// The most outboxes that publish at once: 48 by default.
    pub fn producers(mut self, most: u32) -> Self {
        self.bounds.producers = most;
        self
    }

    /// The most outboxes that use batches of full size at once: 2 by default. The others' hold up to 512 KiB.
    pub fn backlogs(mut self, most: u32) -> Self {
        self.bounds.backlogs = most;
        self
    }

    /// Sets a Kafka client property, as [`RelayBuilder::kafka_setting`](crate::RelayBuilder::kafka_setting) does.
    pub fn kafka_setting(mut self, key: &str, value: &str) -> Self {
        self.kafka.set(key, value);
        self
    }

    /// Reads Kafka client properties from a file, in librdkafka's or Java's spelling.
    pub fn kafka_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.kafka.load_file(&path.into());
        self
    }

    /// Supplies tokens for `sasl.mechanism=OAUTHBEARER`. `source` runs on a thread of its own, so it may block.
    pub fn oauth_tokens(
        mut self,
        source: impl Fn() -> Result<OAuthToken, Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.kafka.set_token_source(source);
        self
    }

    /// Checks the settings. Connects to nothing yet.
    ///
    /// # Errors
    /// For the first setting that is wrong.
    pub fn build(self) -> Result<Fleet, Error> {
        let (kafka, bounds) = (self.kafka, self.bounds);
        kafka.check()?;
        let problem = if !is_name(&self.name) {
            format!("the fleet: {NAME_RULE}")
        } else if kafka.get("bootstrap.servers").is_none() {
            "no Kafka brokers for the fleet: give --brokers HOST:PORT, or set KAFKA_BROKERS"
                .to_owned()
        } else if ![bounds.connections, bounds.producers, bounds.backlogs]
            .iter()
            .all(|most| (1..=100_000).contains(most))
        {
            "the connections, producers and backlogs of a fleet must each be between 1 and 100,000"
                .to_owned()
        } else {
            return Ok(Fleet::new(self.name, kafka, bounds));
        };
        Err(Error::settings(problem))
    }
}
