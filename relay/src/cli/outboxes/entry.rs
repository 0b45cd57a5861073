//! One `[[outbox]]`, or `[defaults]`. Each key is a flag of `oncebox relay`.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    str::FromStr,
};

use bytesize::ByteSize;
use clap::{
    Command, ValueEnum,
    builder::{BoolishValueParser, TypedValueParser},
};
use humantime::Duration;
use oncebox_core::{IfSome, Schema};
use serde::{Deserialize, Deserializer, de::Error};
use toml::{Table, Value};

use crate::{Delivery, RelayBuilder};

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Entry {
    #[serde(deserialize_with = "parsed")]
    pub(crate) name: Option<String>,
    pub(crate) database_url: Option<String>,
    pub(crate) database_url_file: Option<PathBuf>,
    pub(crate) database_password_file: Option<PathBuf>,
    pub(crate) database_password_command: Option<String>,
    #[serde(deserialize_with = "boolean")]
    pub(crate) database_iam: Option<bool>,
    #[serde(deserialize_with = "parsed")]
    pub(crate) schema: Option<Schema>,
    pub(crate) brokers: Option<String>,
    pub(crate) kafka_config: Option<PathBuf>,
    pub(crate) kafka_password_file: Option<PathBuf>,
    #[serde(deserialize_with = "properties")]
    pub(crate) kafka: Vec<(String, String)>,
    #[serde(deserialize_with = "delivery")]
    delivery: Option<Delivery>,
    #[serde(deserialize_with = "parsed")]
    lease: Option<Duration>,
    #[serde(deserialize_with = "parsed")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "parsed")]
    batch_events: Option<u32>,
    #[serde(deserialize_with = "parsed")]
    batch_bytes: Option<ByteSize>,
    #[serde(deserialize_with = "parsed")]
    keep_published: Option<Duration>,
    #[serde(deserialize_with = "boolean")]
    create_topics: Option<bool>,
    /// The Kafka settings of `[defaults]`. They stay apart, since all of the entry's own must follow them.
    #[serde(skip)]
    pub(crate) defaults: Option<Box<Entry>>,
}

impl Entry {
    /// With its gaps filled from `defaults`.
    pub(super) fn over(self, defaults: &Self) -> Self {
        let mut rest = defaults.clone();
        if self.chooses_password() {
            rest.database_password_file = None;
            rest.database_password_command = None;
            rest.database_iam = None;
        }
        Self {
            database_password_file: self.database_password_file.or(rest.database_password_file),
            database_password_command: self
                .database_password_command
                .or(rest.database_password_command),
            database_iam: self.database_iam.or(rest.database_iam),
            schema: self.schema.or(rest.schema),
            defaults: Some(Box::new(Self {
                brokers: rest.brokers,
                kafka_config: rest.kafka_config,
                kafka_password_file: rest.kafka_password_file,
                kafka: rest.kafka,
                ..Self::default()
            })),
            delivery: self.delivery.or(rest.delivery),
            lease: self.lease.or(rest.lease),
            timeout: self.timeout.or(rest.timeout),
            batch_events: self.batch_events.or(rest.batch_events),
            batch_bytes: self.batch_bytes.or(rest.batch_bytes),
            keep_published: self.keep_published.or(rest.keep_published),
            create_topics: self.create_topics.or(rest.create_topics),
            ..self
        }
    }

    /// Whether it names one of the ways to get a password, which then replaces all others.
    pub(crate) fn chooses_password(&self) -> bool {
        self.database_password_file.is_some()
            || self.database_password_command.is_some()
            || self.database_iam.is_some()
    }

    /// Has relative paths start at `folder`.
    pub(super) fn within(mut self, folder: &Path) -> Self {
        let files = [
            &mut self.database_url_file,
            &mut self.database_password_file,
            &mut self.kafka_config,
            &mut self.kafka_password_file,
        ];
        files
            .into_iter()
            .flatten()
            .for_each(|file| *file = folder.join(&*file));
        self
    }

    /// Sets all that is not about reaching a server.
    pub(crate) fn tune(&self, relay: RelayBuilder) -> RelayBuilder {
        let batch_bytes = self.batch_bytes.map(|size| size.0);
        let keep_published = self.keep_published.map(Into::into);
        relay
            .if_some(self.name.as_ref(), RelayBuilder::name)
            .if_some(self.delivery, RelayBuilder::delivery)
            .if_some(self.lease.map(Into::into), RelayBuilder::lease)
            .if_some(self.timeout.map(Into::into), RelayBuilder::timeout)
            .if_some(self.batch_events, RelayBuilder::batch_events)
            .if_some(batch_bytes, RelayBuilder::batch_bytes)
            .if_some(keep_published, RelayBuilder::keep_published)
            .if_some(self.create_topics, RelayBuilder::create_topics)
    }
}

/// People put quotes round numbers, and leave them off names that look like numbers.
fn as_text<E: Error>(value: Value) -> Result<String, E> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => Err(E::custom("give one value, in quotes")),
    }
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    let text = as_text(Value::deserialize(from)?)?;
    text.trim().parse().map(Some).map_err(Error::custom)
}

fn boolean<'de, D: Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    let text = as_text::<D::Error>(Value::deserialize(from)?)?;
    let flag = BoolishValueParser::new().parse_ref(&Command::default(), None, text.trim().as_ref());
    flag.map(Some)
        .map_err(|_| Error::custom("it must be true or false"))
}

fn delivery<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Delivery>, D::Error> {
    let delivery = <Delivery as ValueEnum>::from_str(String::deserialize(from)?.trim(), true);
    delivery
        .map(Some)
        .map_err(|_| Error::custom("it must be exactly-once or at-least-once"))
}

/// To TOML, a key with dots and without quotes is a table in a table.
fn properties<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, String)>, D::Error> {
    let (mut left, mut properties): (Vec<_>, _) =
        (Table::deserialize(from)?.into_iter().collect(), Vec::new());
    while let Some((key, value)) = left.pop() {
        match value {
            Value::Table(inner) => left.extend(
                inner
                    .into_iter()
                    .map(|(name, value)| (format!("{key}.{name}"), value)),
            ),
            value => properties.push((key, as_text(value)?)),
        }
    }
    Ok(properties)
}
