//! The flags that say where Postgres and Kafka are.

use std::path::{Path, PathBuf};

use anyhow::Result;
use oncebox_admin::Admin;
use oncebox_connect::{PasswordSource, kafka, postgres::Target};
use oncebox_driver::Schema;

use super::arguments::may_hold_a_secret;
use crate::{Error, RelayBuilder};

#[derive(clap::Args)]
#[command(next_help_heading = "Postgres")]
pub(super) struct DatabaseArgs {
    /// A URL or key=value string, as for psql. PG* variables fill its gaps
    #[arg(
        long,
        env = "DATABASE_URL",
        hide_env_values = true,
        global = true,
        value_name = "URL"
    )]
    database_url: Option<String>,
    /// Read that string from a file instead
    #[arg(
        long,
        env = "DATABASE_URL_FILE",
        hide_env_values = true,
        global = true,
        value_name = "FILE"
    )]
    database_url_file: Option<PathBuf>,
    /// Read the password from a file
    #[arg(
        long,
        env = "DATABASE_PASSWORD_FILE",
        hide_env_values = true,
        global = true,
        value_name = "FILE"
    )]
    database_password_file: Option<PathBuf>,
    /// Run this shell command for the password, and again each minute or when it is refused
    #[arg(
        long,
        env = "DATABASE_PASSWORD_COMMAND",
        hide_env_values = true,
        global = true,
        value_name = "COMMAND"
    )]
    database_password_command: Option<String>,
    /// The schema that holds oncebox's tables
    #[arg(
        long,
        env = "ONCEBOX_SCHEMA",
        global = true,
        default_value_t,
        value_name = "NAME"
    )]
    pub(super) schema: Schema,
    /// Your name in the history [default: USER@HOST]
    #[arg(long, env = "ONCEBOX_ACTOR", global = true, value_name = "NAME")]
    actor: Option<String>,
}

impl DatabaseArgs {
    pub(super) fn target(&self) -> Result<Target, Error> {
        let url = match (&self.database_url_file, &self.database_url) {
            (Some(file), _) => read_secret("--database-url-file", file)?,
            (None, Some(url)) => url.clone(),
            (None, None)
                if ["PGHOST", "PGHOSTADDR", "PGDATABASE", "PGSERVICE"]
                    .iter()
                    .any(|name| std::env::var_os(name).is_some()) =>
            {
                String::new()
            }
            (None, None) => {
                return Err(Error::settings(
                    "no database: give --database-url, or set DATABASE_URL",
                ));
            }
        };
        let target = Target::parse(&url)?;
        let command = self
            .database_password_command
            .as_ref()
            .filter(|command| !command.is_empty());
        match (&self.database_password_file, command) {
            (Some(_), Some(_)) => Err(Error::settings(
                "give only one of --database-password-file and --database-password-command, or of their variables",
            )),
            (Some(file), None) => {
                Ok(target.with_password(read_secret("--database-password-file", file)?))
            }
            (None, Some(command)) => Ok(target.with_passwords(PasswordSource::command(command))),
            (None, None) => Ok(target),
        }
    }

    pub(super) fn actor(&self) -> String {
        self.actor.clone().unwrap_or_else(|| {
            let user = std::env::var("USER").unwrap_or_default();
            format!("{user}@{}", gethostname::gethostname().display())
        })
    }

    /// Connects to nothing yet, and knows no Kafka.
    pub(super) fn admin(&self) -> Result<Admin> {
        Ok(Admin::from_parts(self.target()?, self.schema.clone())?.acting_as(self.actor()))
    }

    /// The same with Kafka, whose settings must be sound.
    pub(super) fn admin_with(&self, kafka: &KafkaArgs) -> Result<Admin> {
        let config = self.relay(kafka)?.into_config()?;
        Ok(self.admin()?.with_kafka(config.kafka, config.timeout))
    }

    /// With Kafka if it is given. Otherwise the calls that need it say how to give it.
    pub(super) fn admin_with_any(&self, kafka: &KafkaArgs) -> Result<Admin> {
        match kafka.is_given() {
            true => self.admin_with(kafka),
            false => Ok(self
                .admin()?
                .with_kafka_error("give --brokers, or set KAFKA_BROKERS")),
        }
    }

    /// The start of a relay's settings.
    pub(super) fn relay(&self, kafka: &KafkaArgs) -> Result<RelayBuilder, Error> {
        Ok(RelayBuilder::from_parts(self.target()?, kafka.settings()?).schema(self.schema.clone()))
    }
}

#[derive(clap::Args)]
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

/// A file's text, without the line ending and byte order mark that editors add.
pub(super) fn read_secret(flag: &str, file: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(file).map_err(|error| {
        // The secret itself is often given in place of its file, and seldom names a real folder.
        let name = file.to_string_lossy();
        let is_path = file.parent().is_some_and(Path::is_dir) && !may_hold_a_secret(&name);
        Error::settings(if is_path || file.exists() {
            format!("cannot read {file:?}: {error}")
        } else {
            format!("cannot read the file that {flag} or its variable names: {error}")
        })
    })?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
        .to_owned())
}
