//! The flags that say where the outbox is, and what is made from them.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use oncebox_admin::Admin;
use oncebox_connect::{PasswordSource, file, kafka, postgres::Target};
use oncebox_core::Schema;
use parking_lot::Mutex;

use super::{
    kafka_args::{KafkaArgs, KafkaSources},
    outboxes::{Entry, OutboxesFile},
    secrets::read_secret,
};
use crate::{Error, RelayBuilder};

#[derive(Clone, clap::Args)]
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
    /// Log in to Amazon RDS with IAM
    #[arg(long, env = "DATABASE_IAM", global = true, value_parser = clap::builder::BoolishValueParser::new())]
    database_iam: bool,
    /// A file that lists a fleet's outboxes, in place of --database-url
    #[arg(
        long,
        env = "ONCEBOX_OUTBOXES",
        hide_env_values = true,
        global = true,
        value_name = "FILE"
    )]
    pub(super) outboxes: Option<PathBuf>,
    /// Only the outbox of this name in that file
    #[arg(long, global = true, value_name = "NAME")]
    outbox: Option<String>,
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
    /// The file's entry for this outbox, which wins over every flag. Without a file it is empty.
    #[arg(skip)]
    pub(super) entry: Entry,
    #[arg(skip)]
    logins: Arc<Mutex<Logins>>,
}

/// The content of each of some files, where it can be read.
pub(super) type Contents = Vec<Option<Vec<u8>>>;

/// Outboxes with the same login share it, and so its password or token.
#[derive(Default)]
struct Logins {
    by_command: HashMap<String, PasswordSource>,
    kafka: HashMap<KafkaSources, (Contents, kafka::Settings)>,
}

impl DatabaseArgs {
    /// These flags, or those of the outbox that `--outbox` names.
    pub(super) fn chosen(self) -> Result<Self, Error> {
        match (&self.outboxes, &self.outbox) {
            (Some(file), Some(name)) => Ok(self.under(OutboxesFile::load(file)?.find(name)?)),
            (None, Some(_)) => Err(Error::settings(
                "--outbox needs --outboxes FILE, or ONCEBOX_OUTBOXES",
            )),
            (_, None) => Ok(self),
        }
    }

    /// With an entry's settings in place of the flags'.
    pub(super) fn under(&self, entry: &Entry) -> Self {
        let mut args = Self {
            database_url: entry.database_url.clone(),
            database_url_file: entry.database_url_file.clone(),
            outboxes: None,
            schema: entry.schema.clone().unwrap_or(self.schema.clone()),
            entry: entry.clone(),
            ..self.clone()
        };
        if entry.chooses_password() {
            args.database_password_file = entry.database_password_file.clone();
            args.database_password_command = entry.database_password_command.clone();
            args.database_iam = entry.database_iam == Some(true);
        }
        args
    }

    /// What is in the files that these flags name.
    pub(super) fn file_contents(&self, kafka: &KafkaArgs) -> Contents {
        let own = self
            .database_url_file
            .iter()
            .chain(&self.database_password_file);
        contents(own.chain(kafka.under(&self.entry).files()))
    }

    pub(super) fn kafka(&self, kafka: &KafkaArgs) -> Result<kafka::Settings, Error> {
        // It replaces the shared file, so the outbox would be left with the shared brokers and no login.
        if let Some(file) = &self.entry.kafka_config
            && let [Some(bytes)] = &contents([file].into_iter())[..]
            && bytes.trim_ascii().is_empty()
        {
            return Err(Error::settings(format!(
                "cannot use `kafka_config` {file:?}: it is empty. If that is meant, put a comment in it"
            )));
        }
        let (kafka, mut logins) = (kafka.under(&self.entry), self.logins.lock());
        let files = contents(kafka.files());
        if let Some((_, settings)) = logins.kafka.get(&kafka).filter(|(old, _)| *old == files) {
            return Ok(settings.clone());
        }
        let settings = kafka.settings()?;
        logins.kafka.insert(kafka, (files, settings.clone()));
        Ok(settings)
    }

    pub(super) fn target(&self) -> Result<Target, Error> {
        let target = match (&self.database_url_file, self.database_url.as_deref()) {
            (Some(file), _) => Target::parse(&read_secret("--database-url-file", file)?)?,
            (None, Some("")) => {
                return Err(Error::settings(
                    "--database-url or DATABASE_URL is empty: fill it in, or unset it to use the PG* variables",
                ));
            }
            (None, Some(url)) => Target::parse(url)?,
            (None, None) => Target::from_variables().ok_or_else(|| {
                Error::settings("no database: give --database-url, or set DATABASE_URL")
            })??,
        };
        let command = self
            .database_password_command
            .as_ref()
            .filter(|command| !command.is_empty());
        let passwords = match (&self.database_password_file, command, self.database_iam) {
            (None, None, false) => return Ok(target),
            (Some(file), None, false) => {
                return Ok(target.with_password(read_secret("--database-password-file", file)?));
            }
            (None, Some(command), false) => {
                let made = &mut self.logins.lock().by_command;
                made.entry(command.clone())
                    .or_insert_with(|| PasswordSource::command(command))
                    .clone()
            }
            (None, None, true) => target.rds_passwords()?,
            _ => {
                return Err(Error::settings(
                    "give only one of --database-password-file, --database-password-command and --database-iam, or of their variables",
                ));
            }
        };
        Ok(target.with_passwords(passwords))
    }

    pub(super) fn actor(&self) -> String {
        let actor = self.actor.clone().filter(|name| !name.trim().is_empty());
        actor.unwrap_or_else(|| {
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
        match kafka.under(&self.entry).is_given() {
            true => self.admin_with(kafka),
            false => Ok(self
                .admin()?
                .with_kafka_error("give --brokers, or set KAFKA_BROKERS")),
        }
    }

    /// The start of a relay's settings.
    pub(super) fn relay(&self, kafka: &KafkaArgs) -> Result<RelayBuilder, Error> {
        Ok(
            RelayBuilder::from_parts(Ok(self.target()?), self.kafka(kafka)?)
                .schema(self.schema.clone()),
        )
    }
}

pub(super) fn contents<'a>(files: impl Iterator<Item = &'a PathBuf>) -> Contents {
    // A pipe, as from a shell's `<(...)`, can be read only once.
    files
        .map(|path| path.is_file().then(|| file::read_small(path).ok())?)
        .collect()
}
