//! What each setting's name means to the relay.

/// Other names for a setting, from librdkafka and from Java. rdkafka applies settings in no fixed
/// order, so two names for one would pick a winner at random.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("max.request.size", "message.max.bytes"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

/// A setting that a promise rests on.
pub(super) struct Fixed {
    key: &'static str,
    /// Values that mean what the relay does anyway.
    pub(super) accepted: &'static [&'static str],
    pub(super) reason: &'static str,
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

const TRUE: &[&str] = &["true", "t", "1"];
const FALSE: &[&str] = &["false", "f", "0"];
const SAME_PARTITION: &str = "a key must stay on the partition that a Java producer picks";
const OWN_RETRIES: &str =
    "the relay decides when to give up and resend, so that keys stay in order";
const OWN_EVENTS: &str = "the relay chooses what the client reports";

#[rustfmt::skip]
const FIXED: &[Fixed] = &[
    fixed("acks", &["all", "-1"], "an event is deleted once acknowledged, so every in-sync replica must have it"),
    fixed("allow.auto.create.topics", FALSE, "a mistyped topic must not be created by accident"),
    fixed("api.version.request", TRUE, "transactions and headers need a current protocol"),
    fixed("delivery.report.only.error", TRUE, OWN_EVENTS),
    fixed("enable.gapless.guarantee", &[], OWN_RETRIES),
    fixed("enable.idempotence", TRUE, "without it, retries duplicate and reorder events"),
    fixed("enabled_events", &[], OWN_EVENTS),
    fixed("interceptor.classes", &[""], "Java interceptors cannot run in the relay"),
    fixed("isolation.level", &["read_committed"], "recovery must not take an aborted batch for a published one"),
    fixed("message.timeout.ms", &[], OWN_RETRIES),
    fixed("partitioner", &["murmur2_random"], SAME_PARTITION),
    fixed("partitioner.class", &["", "org.apache.kafka.clients.producer.internals.DefaultPartitioner"], SAME_PARTITION),
    fixed("partitioner.ignore.keys", FALSE, SAME_PARTITION),
    fixed("plugin.library.paths", &[""], "a plugin could change or drop events"),
    fixed("queuing.strategy", &["fifo"], "events must leave in order"),
    fixed("retries", &["2147483647"], OWN_RETRIES),
    fixed("test.mock.num.brokers", &["0"], "events would be published to a mock, and lost"),
    fixed("topic.blacklist", &[""], "the relay must see every topic that it publishes to"),
    fixed("transactional.id", &[], "it comes from the outbox's name (--name), so that a new relay fences the old one"),
];

/// Settings in a shared file that are meant for consumers, a schema registry or Java's own
/// machinery. An entry that ends in a dot covers every key that starts with it.
const FOR_OTHERS: &[&str] = &[
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "auto.register.schemas",
    "basic.auth.",
    "bearer.auth.",
    "buffer.memory",
    "default.api.timeout.ms",
    "enable.auto.",
    "enable.partition.eof",
    "group.",
    "heartbeat.interval.ms",
    "key.deserializer",
    "key.serializer",
    "max.block.ms",
    "max.poll.",
    "metadata.max.idle.ms",
    "metric.reporters",
    "metrics.",
    "offset.store.",
    "partition.assignment.strategy",
    "sasl.client.callback.handler.class",
    "sasl.login.",
    "schema.registry.",
    "session.timeout.ms",
    "socket.connection.setup.timeout.max.ms",
    "specific.avro.reader",
    "ssl.enabled.protocols",
    // A store's format is told from its content.
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.truststore.type",
    "use.latest.version",
    "value.deserializer",
    "value.serializer",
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
    covers(FOR_OTHERS, key)
}

pub(super) fn is_producer_only(key: &str) -> bool {
    covers(PRODUCER_ONLY, key)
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
    let is_dotted = key.contains('.') && key.len() <= 80 && key.chars().all(is_plain);
    is_dotted || as_fixed(key).is_some() || ["debug", "log_level"].contains(&key)
}

fn covers(list: &[&str], key: &str) -> bool {
    list.iter()
        .any(|entry| *entry == key || entry.ends_with('.') && key.starts_with(entry))
}
