//! Makes a client's configuration from checked settings.

use std::collections::BTreeMap;

use rdkafka::{ClientConfig, config::RDKafkaLogLevel};

use super::{
    given::Settings,
    java, names,
    rules::{self, Role, Rule},
    stores,
};
use crate::{kafka::context::Context, token::Tokens};

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    // Brokers send what their disks hold, without a look at it.
    ("check.crcs", "true"),
    // The default is due to change, and a group's members must agree.
    ("group.protocol", "classic"),
    // A pause discards what is prefetched, so keep that small and refill it promptly.
    // The second is also the size of one fetch, from which `connect/fetch_limit.c` takes its limit.
    ("queued.min.messages", "20000"),
    ("queued.max.messages.kbytes", "2048"),
    ("fetch.queue.backoff.ms", "10"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
    // Finds a topic that is created after the consumer started.
    ("topic.metadata.refresh.interval.ms", "30000"),
];

const CLASSIC_DEFAULTS: &[(&str, &str)] = &[
    ("partition.assignment.strategy", "cooperative-sticky"),
    // A mistaken eviction is harmless here, so a dead member's partitions can move soon.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
];

impl Settings {
    /// `defaults`, overridden by the user's settings for this role.
    pub fn config(&self, role: Role, defaults: &[(&str, &str)]) -> ClientConfig {
        let for_tokens = self.oauth.values().filter(|_| self.oauth.is_librdkafkas());
        let given = (self.values.iter().chain(for_tokens))
            .filter(|(key, _)| Rule::of(key).is_for(role))
            .map(|(key, value)| (key.as_str(), value.as_str()));
        let from_brokers = ["bootstrap.servers", "security.protocol"].into_iter();
        let mut values: BTreeMap<_, _> = [("client.id", "oncebox")]
            .into_iter()
            .chain(defaults.iter().copied())
            .chain(given)
            .chain(from_brokers.filter_map(|key| Some((key, self.get(key)?))))
            .map(|(key, value)| (names::canonical(key).to_owned(), value.to_owned()))
            .collect();
        if let Err(problem) = stores::translate(&mut values) {
            // The file went bad after `check`. Its settings stay, so creating the client fails.
            tracing::warn!("{problem}");
        }
        if role != Role::Member {
            values.insert("allow.auto.create.topics".into(), "false".into());
        }
        java::reconcile(&mut values);
        let mut config = ClientConfig::from_iter(values);
        // The context needs the failures whatever is being logged.
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    /// For one of a consumer's clients, with its defaults and with the values that its promises rest on.
    pub fn consumer_config(&self, role: Role) -> ClientConfig {
        let mut config = match self.is_classic() {
            true => self.config(role, &[CONSUMER_DEFAULTS, CLASSIC_DEFAULTS].concat()),
            false => self.config(role, CONSUMER_DEFAULTS),
        };
        for (key, value) in rules::consumer_needs() {
            config.set(key, value);
        }
        // librdkafka warns of this setting whatever its value.
        config.remove("offset.store.method");
        config
    }

    /// A context for a new client. The first one also logs the settings that have no effect, so that
    /// the many outboxes of a fleet do that only once.
    pub fn context(&self) -> Context {
        let tokens = self.tokens.get_or_init(|| {
            let (single, in_files) = self.without_effect();
            if !single.is_empty() {
                tracing::warn!("these Kafka settings have no effect here: {single:?}");
            }
            if !in_files.is_empty() {
                tracing::info!(
                    "these Kafka settings of the file are left to other clients: {in_files:?}"
                );
            }
            let brokers = self.get("bootstrap.servers").unwrap_or_default();
            let is_needed = self.uses_tokens() && !self.oauth.is_librdkafkas();
            (self.oauth.source(brokers).ok())
                .filter(|_| is_needed)
                .map(Tokens::new)
        });
        Context::new(tokens.clone(), self.oauth.extensions())
    }
}
