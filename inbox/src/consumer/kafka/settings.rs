//! The librdkafka settings: our defaults, the user's, and those that the promises fix.

use std::{sync::Arc, time::SystemTime};

use rdkafka::{ClientConfig, error::KafkaError, types::RDKafkaConfRes};

use crate::{Error, ErrorKind, error::BoxError};

const COMMITS: &str =
    "the consumer commits an offset itself, once the message is durable in Postgres";

/// Name, value and reason.
const FIXED: [(&str, &str, &str); 6] = [
    ("enable.auto.commit", "false", COMMITS),
    ("enable.auto.offset.store", "false", COMMITS),
    ("offset.store.method", "broker", COMMITS),
    (
        "isolation.level",
        "read_committed",
        "handlers must never see records of aborted transactions",
    ),
    (
        "auto.offset.reset",
        "earliest",
        "a reset must not skip messages; for a first start, use `start_at_end`",
    ),
    (
        "enable.partition.eof",
        "false",
        "the consumer has no use for these events",
    ),
];

const DEFAULTS: [(&str, &str); 9] = [
    ("client.id", "oncebox"),
    // Brokers send what their disks hold, without a look at it. After a mismatch, librdkafka 2.16
    // parses the batch's last bytes as a new one, and zeros there fail an assertion: see
    // docs/reference/gaps.md.
    ("check.crcs", "true"),
    // The default is due to change, and a group's members must agree.
    ("group.protocol", "classic"),
    // A pause discards what is prefetched, so keep that small and refill it promptly.
    ("queued.min.messages", "20000"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    // Finds a topic that is created after the consumer started.
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// Under KIP-848 the broker decides these, and librdkafka refuses them.
const CLASSIC_DEFAULTS: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    // A mistaken eviction is harmless here, so a dead member's partitions can move soon.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];

type TokenSource = dyn Fn() -> Result<(String, SystemTime), BoxError> + Send + Sync;

pub(in crate::consumer) struct KafkaSettings {
    brokers: String,
    pub(in crate::consumer) given: Vec<(String, String)>,
    pub(in crate::consumer) token: Option<Arc<TokenSource>>,
}

impl KafkaSettings {
    pub(in crate::consumer) fn new(brokers: String) -> Self {
        Self {
            brokers,
            given: Vec::new(),
            token: None,
        }
    }

    pub(in crate::consumer) fn config(&self, consumer: &str) -> Result<ClientConfig, Error> {
        let invalid = |problem: String| Err(Error::new(ErrorKind::Invalid, problem));
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("group.id", consumer);
        config.extend(DEFAULTS.map(|(name, value)| (name.to_owned(), value.to_owned())));
        for (given, value) in &self.given {
            let name = canonical(given);
            match FIXED.iter().find(|(fixed, ..)| *fixed == name) {
                Some((_, fixed, reason)) if !value.eq_ignore_ascii_case(fixed) => {
                    return invalid(format!(
                        "the Kafka setting {given:?} must stay \"{fixed}\": {reason}"
                    ));
                }
                Some(_) => {}
                None => drop(config.set(name, value)),
            }
        }
        if config
            .get("group.protocol")
            .is_some_and(|protocol| protocol.eq_ignore_ascii_case("classic"))
        {
            for (name, value) in CLASSIC_DEFAULTS {
                if config.get(name).is_none() {
                    config.set(name, value);
                }
            }
        }
        for (name, value, _) in FIXED
            .iter()
            .filter(|(name, ..)| *name != "offset.store.method")
        {
            config.set(*name, *value);
        }
        if config
            .get("bootstrap.servers")
            .is_none_or(|brokers| brokers.trim().is_empty())
        {
            return invalid(
                "the list of Kafka brokers is empty: give at least one host:port".to_owned(),
            );
        }
        // librdkafka's own text quotes the value, which may be a secret.
        match config.create_native_config() {
            Ok(_) => Ok(config),
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, _, name, _)) => {
                invalid(format!("librdkafka has no setting {name:?}"))
            }
            Err(KafkaError::ClientConfig(_, _, name, _)) => {
                invalid(format!("librdkafka does not accept the value of {name:?}"))
            }
            Err(_) => invalid("a Kafka setting contains a NUL character".to_owned()),
        }
    }
}

/// Keeps a second client out of the group.
pub(super) fn without_membership(mut config: ClientConfig) -> ClientConfig {
    for name in [
        "group.instance.id",
        "group.protocol",
        "group.remote.assignor",
    ] {
        config.remove(name);
    }
    config
}

/// One name for each setting: they are applied in no fixed order, so an alias could win by chance.
fn canonical(name: &str) -> &str {
    // librdkafka also takes a topic-level setting with this prefix.
    match name.strip_prefix("topic.").unwrap_or(name) {
        "auto.commit.enable" | "enable.auto.commit" => "enable.auto.commit",
        name @ ("auto.offset.reset" | "offset.store.method") => name,
        "metadata.broker.list" => "bootstrap.servers",
        "sasl.mechanisms" => "sasl.mechanism",
        "max.partition.fetch.bytes" => "fetch.message.max.bytes",
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(name: &str, value: &str) -> Result<ClientConfig, Error> {
        let mut settings = KafkaSettings::new("localhost:1".into());
        settings.given.push((name.into(), value.into()));
        settings.config("c")
    }

    #[test]
    fn settings_that_would_break_a_promise_are_refused_under_every_alias() {
        for (name, value) in [
            ("enable.auto.commit", "true"),
            ("auto.commit.enable", "true"),
            ("topic.auto.commit.enable", "true"),
            ("topic.enable.auto.commit", "1"),
            ("enable.auto.offset.store", "true"),
            ("offset.store.method", "file"),
            ("isolation.level", "read_uncommitted"),
            ("auto.offset.reset", "latest"),
            ("topic.auto.offset.reset", "end"),
        ] {
            let error = config(name, value).unwrap_err().to_string();
            assert!(
                error.contains(name) && error.contains("must stay"),
                "{error}"
            );
        }
        assert!(config("isolation.level", "read_committed").is_ok());
    }

    #[test]
    fn a_refused_value_is_not_shown() {
        let error = config("session.timeout.ms", "hunter2")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("session.timeout.ms") && !error.contains("hunter2"),
            "{error}"
        );
    }

    #[test]
    fn an_alias_replaces_the_setting_it_stands_for() {
        let config = config("metadata.broker.list", "localhost:2").unwrap();
        assert_eq!(config.get("bootstrap.servers"), Some("localhost:2"));
    }
}
