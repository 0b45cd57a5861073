//! The names of settings: their aliases, and which of them hold secrets.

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

pub(super) fn is_secret(key: &str) -> bool {
    let endings = ["password", "passphrase", "secret", ".pem", ".config"];
    endings.iter().any(|ending| key.ends_with(ending))
}

/// Whether `key` is safe to quote. A stray line of a password or private key parses as a key too.
pub(super) fn looks_like_a_name(key: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphabetic() || "._".contains(c);
    let is_dotted =
        key.contains('.') && key.len() <= 80 && key.replace("lz4", "").chars().all(is_plain);
    let is_amazons = key.starts_with("aws") && key.len() <= 24 && key.chars().all(is_plain);
    is_dotted
        || is_amazons
        || [
            "acks",
            "debug",
            "enabled_events",
            "log_level",
            "partitioner",
            "retries",
        ]
        .contains(&key)
}

/// Whether a value has run on into a secret, as when settings are joined by anything but a line break.
pub(super) fn holds_a_secret(value: &str) -> bool {
    let mut names = value.rsplit('=').skip(1);
    names.any(|name| is_secret(&name.trim_end().to_lowercase()))
}

/// An entry that ends in a dot covers every name that starts with it.
pub(super) fn covers(list: &[&str], key: &str) -> bool {
    list.iter()
        .any(|entry| *entry == key || entry.ends_with('.') && key.starts_with(entry))
}
