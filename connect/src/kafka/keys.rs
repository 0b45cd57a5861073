//! What each setting's name means.

use super::{ignored, java};

/// Other names for a setting, from librdkafka and from Java. rdkafka applies settings in no fixed
/// order, so two names for one would pick a winner at random.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("max.request.size", "message.max.bytes"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    (
        "sasl.oauthbearer.client.credentials.client.id",
        "sasl.oauthbearer.client.id",
    ),
    (
        "sasl.oauthbearer.client.credentials.client.secret",
        "sasl.oauthbearer.client.secret",
    ),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

/// A setting that a promise rests on.
pub(super) struct Fixed {
    key: &'static str,
    /// Values that mean what the relay does anyway, or that are meant for other clients.
    accepted: &'static [&'static str],
    pub(super) reason: &'static str,
}

impl Fixed {
    pub(super) fn accepts(&self, value: &str) -> bool {
        let outlasts_an_attempt = |ms: u64| ms == 0 || ms >= SHORTEST_DELIVERY_TIMEOUT_MS;
        self.accepted.iter().any(|v| v.eq_ignore_ascii_case(value))
            || self.key == "message.timeout.ms" && value.parse().is_ok_and(outlasts_an_attempt)
    }
}

const fn fixed(
    key: &'static str,
    accepted: &'static [&'static str],
    reason: &'static str,
) -> Fixed {
    Fixed {
        key,
        accepted,
        reason,
    }
}

/// By then a relay at its defaults has given up an attempt and begun another. A shorter timeout asks
/// for late events to be dropped.
const SHORTEST_DELIVERY_TIMEOUT_MS: u64 = 30_000;

const TRUE: &[&str] = &["true", "t", "1"];
const FALSE: &[&str] = &["false", "f", "0"];
const EITHER: &[&str] = &["false", "f", "0", "true", "t", "1"];
const SAME_PARTITION: &str = "a key must stay on the partition that a Java producer picks";
const OWN_RETRIES: &str =
    "the relay decides when to give up and resend, so that keys stay in order";
const OWN_EVENTS: &str = "the relay chooses what the client reports";

#[rustfmt::skip]
const FIXED: &[Fixed] = &[
    fixed("acks", &["all", "-1"], "an event is deleted once acknowledged, so every in-sync replica must have it"),
    // Java's default, `true`, is for its consumers alone. The relay's clients never create a topic this way.
    fixed("allow.auto.create.topics", EITHER, "it must be true or false"),
    fixed("api.version.request", TRUE, "transactions and headers need a current protocol"),
    fixed("bootstrap.controllers", &[], "events go to brokers: name those in bootstrap.servers"),
    fixed("config.providers", &[], "Java's providers cannot run in the relay, so placeholders would not be filled in"),
    fixed("delivery.report.only.error", EITHER, "it must be true or false"),
    fixed("enable.gapless.guarantee", &[], OWN_RETRIES),
    fixed("enable.idempotence", TRUE, "without it, retries duplicate and reorder events"),
    fixed("enabled_events", &[], OWN_EVENTS),
    fixed("interceptor.classes", &[], "Java interceptors cannot run in the relay"),
    // Whichever the application's consumers use, ours never take an aborted batch for a published one.
    fixed("isolation.level", &["read_committed", "read_uncommitted"], "it must be read_committed or read_uncommitted"),
    fixed("message.timeout.ms", &[], "the relay never drops a late event. It ignores a timeout of 30000 or more"),
    fixed("partitioner", &["murmur2_random"], SAME_PARTITION),
    fixed("partitioner.class", &["org.apache.kafka.clients.producer.internals.DefaultPartitioner"], SAME_PARTITION),
    fixed("partitioner.ignore.keys", FALSE, SAME_PARTITION),
    fixed("plugin.library.paths", &[""], "a plugin could change or drop events"),
    fixed("queuing.strategy", &["fifo"], "events must leave in order"),
    fixed("retries", &["2147483647"], OWN_RETRIES),
    fixed("ssl.engine.factory.class", &["org.apache.kafka.common.security.ssl.DefaultSslEngineFactory"], "a Java class cannot set up the relay's TLS"),
    fixed("test.mock.num.brokers", &["0"], "events would be published to a mock, and lost"),
    fixed("topic.blacklist", &[""], "the relay must see every topic that it publishes to"),
    fixed("transaction.two.phase.commit.enable", FALSE, "the relay ends its own transactions"),
    fixed("transactional.id", &[], "it comes from the outbox's name (--name), so that a new relay fences the old one"),
];

const PRODUCER_ONLY: &[&str] = &[
    "batch.",
    "compression.",
    "linger.ms",
    "queue.buffering.",
    "request.timeout.ms",
    "sticky.partitioning.linger.ms",
    "transaction.timeout.ms",
];

/// The fixed settings that only a producer has. A consumer takes a file whatever it says of them.
const ABOUT_DELIVERY: &[&str] = &[
    "acks",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "message.timeout.ms",
    "partitioner",
    "partitioner.",
    "queuing.strategy",
    "retries",
    "transaction.two.phase.commit.enable",
    "transactional.id",
];

const CONSUMER_ONLY: &[&str] = &["check.crcs", "fetch.", "queued."];

/// The one name under which a setting is kept.
pub(super) fn canonical(key: &str) -> &str {
    // librdkafka takes `topic.acks` for `acks`, but a few names really start that way.
    let mut key = key.trim();
    while !covers(&["topic.metadata.", "topic.blacklist"], key)
        && let Some(rest) = key.strip_prefix("topic.")
    {
        key = rest;
    }
    let alias = ALIASES.iter().find(|(alias, _)| *alias == key);
    alias.map_or(key, |(_, canonical)| canonical)
}

pub(super) fn as_fixed(key: &str) -> Option<&'static Fixed> {
    FIXED.iter().find(|fixed| fixed.key == key)
}

pub(super) fn is_for_others(key: &str) -> bool {
    ignored::LISTS.iter().any(|list| covers(list, key))
}

pub(super) fn is_unset_by_default(key: &str) -> bool {
    covers(java::UNSET_BY_DEFAULT, key)
}

pub(super) fn is_producer_only(key: &str) -> bool {
    covers(PRODUCER_ONLY, key)
}

pub(super) fn is_about_delivery(key: &str) -> bool {
    covers(ABOUT_DELIVERY, key)
}

pub(super) fn is_consumer_only(key: &str) -> bool {
    covers(CONSUMER_ONLY, key)
}

pub(super) fn is_secret(key: &str) -> bool {
    let endings = ["password", "passphrase", "secret", ".pem", ".config"];
    endings.iter().any(|ending| key.ends_with(ending))
}

/// Whether `key` is safe to quote. A stray line of a password or private key parses as a key too.
pub(super) fn looks_like_a_name(key: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphabetic() || "._".contains(c);
    let is_dotted =
        key.contains('.') && key.len() <= 80 && key.replace("lz4", "").chars().all(is_plain);
    is_dotted || as_fixed(key).is_some() || ["debug", "log_level"].contains(&key)
}

/// Whether a value has run on into a secret, as when settings are joined by anything but a line break.
pub(super) fn holds_a_secret(value: &str) -> bool {
    let mut names = value.rsplit('=').skip(1);
    names.any(|name| is_secret(&name.trim_end().to_lowercase()))
}

fn covers(list: &[&str], key: &str) -> bool {
    list.iter()
        .any(|entry| *entry == key || entry.ends_with('.') && key.starts_with(entry))
}
