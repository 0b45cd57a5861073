//! The flags that say where Kafka is.

use std::path::PathBuf;

use oncebox_connect::kafka;

use super::{outboxes::Entry, secrets::read_secret};
use crate::Error;

#[derive(Clone, PartialEq, Eq, Hash, clap::Args)]
#[command(next_help_heading = "Kafka")]
pub(super) struct KafkaArgs {
    /// Bootstrap servers, separated by commas
    #[arg(
        long,
        env = "KAFKA_BROKERS",
        hide_env_values = true,
        value_name = "HOST:PORT"
    )]
    brokers: Option<String>,
    /// A client properties file, in librdkafka's or Java's spelling
    #[arg(
        long,
        env = "KAFKA_CONFIG",
        hide_env_values = true,
        value_name = "FILE"
    )]
    kafka_config: Option<PathBuf>,
    /// One client property. Wins over the file
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    properties: Vec<String>,
    /// Read sasl.password from a file
    #[arg(
        long,
        env = "KAFKA_PASSWORD_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    kafka_password_file: Option<PathBuf>,
}

impl KafkaArgs {
    /// With an entry's settings in place of the flags'.
    pub(super) fn under(&self, entry: &Entry) -> Self {
        let properties = entry
            .kafka
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        Self {
            brokers: entry.brokers.clone().or(self.brokers.clone()),
            kafka_config: entry.kafka_config.clone().or(self.kafka_config.clone()),
            properties: self.properties.iter().cloned().chain(properties).collect(),
            kafka_password_file: entry
                .kafka_password_file
                .clone()
                .or(self.kafka_password_file.clone()),
        }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.kafka_config.iter().chain(&self.kafka_password_file)
    }

    pub(super) fn is_given(&self) -> bool {
        self.brokers.as_ref().is_some_and(|list| !list.is_empty())
            || self.kafka_config.is_some()
            || !self.properties.is_empty()
    }

    pub(super) fn settings(&self) -> Result<kafka::Settings, Error> {
        let mut settings = kafka::Settings::default();
        if let Some(file) = &self.kafka_config {
            settings.load_file(file)?;
        }
        if let Some(brokers) = self
            .brokers
            .as_deref()
            .filter(|brokers| !brokers.is_empty())
        {
            settings.set("bootstrap.servers", brokers)?;
        }
        for property in &self.properties {
            // The text is not quoted back: it could be a misplaced secret.
            let pair = property.split_once('=');
            let (key, value) = pair.ok_or_else(|| {
                Error::settings("-X takes KEY=VALUE, as in -X security.protocol=SSL")
            })?;
            settings.set(key, value)?;
        }
        if let Some(file) = &self.kafka_password_file {
            settings.set(
                "sasl.password",
                &read_secret("--kafka-password-file", file)?,
            )?;
        }
        Ok(settings)
    }
}
