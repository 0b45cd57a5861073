//! The flags that say where Kafka is.

use std::path::PathBuf;

use oncebox_connect::{
    file::stray_characters,
    kafka::{self, Purpose},
};

use super::{outboxes::Entry, secrets::read_secret};
use crate::Error;

#[derive(Clone, Default, clap::Args)]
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
    #[arg(skip)]
    pub(super) purpose: Purpose,
}

/// Where the Kafka settings come from. A later source wins.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct KafkaSources(Vec<Source>, Purpose);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    Properties(PathBuf),
    /// `KEY=VALUE`
    Property(String),
    Password(PathBuf),
}

impl KafkaArgs {
    /// The flags, then the defaults, and then the entry's own settings.
    pub(super) fn under(&self, entry: &Entry) -> KafkaSources {
        let mut sources = KafkaSources(Vec::new(), self.purpose);
        sources.add(self.clone());
        for layer in entry.defaults.as_deref().into_iter().chain([entry]) {
            let properties = layer.kafka.iter();
            sources.add(Self {
                brokers: layer.brokers.clone(),
                kafka_config: layer.kafka_config.clone(),
                properties: properties
                    .map(|(key, value)| format!("{key}={value}"))
                    .collect(),
                kafka_password_file: layer.kafka_password_file.clone(),
                purpose: self.purpose,
            });
        }
        sources
    }
}

impl KafkaSources {
    fn add(&mut self, layer: KafkaArgs) {
        // A file of properties is a whole login, perhaps to another cluster.
        self.0.retain(|earlier| match earlier {
            Source::Properties(_) => layer.kafka_config.is_none(),
            Source::Property(_) => true,
            Source::Password(_) => {
                layer.kafka_config.is_none() && layer.kafka_password_file.is_none()
            }
        });
        let brokers = layer.brokers.filter(|list| !list.is_empty());
        let brokers = brokers.map(|list| format!("bootstrap.servers={list}"));
        self.0.extend(layer.kafka_config.map(Source::Properties));
        self.0.extend(
            brokers
                .into_iter()
                .chain(layer.properties)
                .map(Source::Property),
        );
        self.0
            .extend(layer.kafka_password_file.map(Source::Password));
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.iter().filter_map(|source| match source {
            Source::Properties(file) | Source::Password(file) => Some(file),
            Source::Property(_) => None,
        })
    }

    pub(super) fn is_given(&self) -> bool {
        self.0
            .iter()
            .any(|source| !matches!(source, Source::Password(_)))
    }

    pub(super) fn settings(&self) -> Result<kafka::Settings, Error> {
        let mut settings = kafka::Settings::new(self.1);
        for source in &self.0 {
            match source {
                Source::Properties(file) => settings.load_file(file),
                Source::Property(property) => {
                    // The text is not quoted back: it could be a misplaced secret.
                    let (key, value) = property.split_once('=').ok_or_else(|| {
                        Error::settings("-X takes KEY=VALUE, as in -X security.protocol=SSL")
                    })?;
                    settings.set(key, value);
                }
                Source::Password(file) => {
                    let password = read_secret("--kafka-password-file", file)?;
                    if let Some(advice) = stray_characters(&password) {
                        tracing::warn!("in {file:?}, {advice}");
                    }
                    settings.set("sasl.password", &password);
                }
            }
        }
        settings.check_each()?;
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::outboxes::OutboxesFile, *};

    #[test]
    fn an_entry_wins_over_the_defaults_and_those_over_the_flags() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("own"), "bootstrap.servers=own:1").unwrap();
        std::fs::write(folder.path().join("password"), "shared").unwrap();
        let text = "fleet = 'f'\n[defaults]\nbrokers = 'shared:1'\nkafka_password_file = 'password'\n\
            [[outbox]]\nname = 'a'\ndatabase_url = 'postgres://u@db/a'\nkafka.sasl.password = 'own'\n\
            [[outbox]]\nname = 'b'\ndatabase_url = 'postgres://u@db/b'\nkafka_config = 'own'\n";
        let file = OutboxesFile::parse(&folder.path().join("list"), text.as_bytes()).unwrap();
        let flags = KafkaArgs {
            properties: vec!["bootstrap.servers=flag:1".into()],
            ..KafkaArgs::default()
        };
        let get = |name, key| {
            let settings = flags.under(file.find(name).unwrap()).settings().unwrap();
            settings.get(key).unwrap_or_default().to_owned()
        };
        assert_eq!(
            [get("a", "bootstrap.servers"), get("a", "sasl.password")],
            ["shared:1", "own"]
        );
        assert_eq!(
            [get("b", "bootstrap.servers"), get("b", "sasl.password")],
            ["own:1", ""]
        );
    }
}
