//! Where an `Admin` finds Postgres and Kafka.

use std::{path::PathBuf, time::Duration};

use oncebox_connect::{OAuthToken, PasswordSource, kafka::Settings, postgres::Target};
use oncebox_core::Schema;

use crate::{
    admin::Admin,
    error::{Error, Result},
};

/// How long to wait for each answer from Kafka.
const KAFKA_TIMEOUT: Duration = Duration::from_secs(15);

/// Sets up an [`Admin`]. Kafka is optional.
#[must_use]
pub struct AdminBuilder {
    database: Result<Target>,
    schema: Schema,
    kafka: Settings,
}

impl Admin {
    /// `database_url` is a URL or a `key=value` string, as for psql.
    pub fn builder(database_url: &str) -> AdminBuilder {
        AdminBuilder {
            database: Target::parse(database_url).map_err(Error::from),
            schema: Schema::default(),
            kafka: Settings::default(),
        }
    }
}

impl AdminBuilder {
    /// The schema that holds oncebox's tables: `oncebox` by default.
    pub fn schema(mut self, schema: Schema) -> Self {
        self.schema = schema;
        self
    }

    /// Takes Postgres's password from this source, for logins that expire.
    pub fn database_passwords(mut self, source: PasswordSource) -> Self {
        self.database = self
            .database
            .map(|database| database.with_passwords(source));
        self
    }

    /// Kafka's bootstrap servers, separated by commas.
    pub fn brokers(self, brokers: &str) -> Self {
        self.kafka_setting("bootstrap.servers", brokers)
    }

    /// Sets a Kafka client property.
    pub fn kafka_setting(mut self, key: &str, value: &str) -> Self {
        self.kafka.set(key, value);
        self
    }

    /// Reads Kafka client properties from a file, in librdkafka's or Java's spelling.
    pub fn kafka_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.kafka.load_file(&path.into());
        self
    }

    /// Supplies tokens for `sasl.mechanism=OAUTHBEARER`. `source` runs outside the async runtime, so it may block.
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
    pub fn build(self) -> Result<Admin> {
        let (admin, kafka) = (Admin::from_parts(self.database?, self.schema)?, self.kafka);
        kafka.check()?;
        Ok(match kafka.get("bootstrap.servers") {
            Some(_) => admin.with_kafka(kafka, KAFKA_TIMEOUT),
            None => admin,
        })
    }
}
