//! Values that Java's clients take, and librdkafka reads differently or not at all.

use std::{collections::BTreeMap, ops::RangeInclusive};

use super::names::covers;

/// Settings that are unset by default in Java.
const UNSET_BY_DEFAULT: &[&str] = &[
    "bootstrap.controllers",
    "bootstrap.servers",
    "client.id",
    "client.rack",
    "config.providers",
    "interceptor.classes",
    "partitioner.class",
    "sasl.jaas.config",
    "sasl.oauthbearer.",
    "ssl.ca.pem",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.engine.factory.class",
    "ssl.key.pem",
    "ssl.keystore.location",
    "ssl.truststore.location",
    "transactional.id",
];

/// librdkafka's ranges, where Java allows more. The nearest value has the same effect: 0, for one,
/// stands for Java's -1 as "the system's default" or "never".
const RANGES: &[(&str, RangeInclusive<i64>)] = &[
    ("batch.size", 1..=i32::MAX as i64),
    ("connections.max.idle.ms", 0..=i32::MAX as i64),
    ("fetch.max.bytes", 0..=2_147_483_135),
    ("fetch.message.max.bytes", 1..=1_000_000_000),
    ("fetch.wait.max.ms", 0..=300_000),
    ("max.in.flight.requests.per.connection", 1..=1_000_000),
    ("message.max.bytes", 0..=1_000_000_000),
    ("metadata.max.age.ms", 1..=86_400_000),
    (
        "metadata.recovery.rebootstrap.trigger.ms",
        0..=i32::MAX as i64,
    ),
    ("reconnect.backoff.max.ms", 0..=3_600_000),
    ("reconnect.backoff.ms", 0..=3_600_000),
    ("request.timeout.ms", 1..=900_000),
    ("retry.backoff.max.ms", 1..=300_000),
    ("retry.backoff.ms", 1..=300_000),
    ("socket.connection.setup.timeout.ms", 1000..=i32::MAX as i64),
    ("socket.receive.buffer.bytes", 0..=100_000_000),
    ("socket.send.buffer.bytes", 0..=100_000_000),
];

/// Java has a level for each codec, and librdkafka one for the codec in use.
const LEVELS: &[(&str, RangeInclusive<i64>)] = &[
    ("compression.gzip.level", -1..=9),
    ("compression.lz4.level", 1..=17),
    ("compression.zstd.level", -131_072..=22),
];

/// How a properties file, or the list that a Java client logs as it starts, says "not set".
pub(super) fn is_nothing(value: &str) -> bool {
    ["", "null", "[]"].contains(&value.trim())
}

pub(super) fn leaves_unset(key: &str, value: &str) -> bool {
    covers(UNSET_BY_DEFAULT, key) && is_nothing(value)
}

/// Whether a file with Java's defaults has this, even if it is for a plain connection.
pub(super) fn is_idle_default(key: &str, value: &str) -> bool {
    match key {
        "sasl.mechanism" => value == "GSSAPI",
        "ssl.endpoint.identification.algorithm" => value.eq_ignore_ascii_case("https"),
        _ => key.starts_with("ssl.") && key.ends_with(".password") && is_nothing(value),
    }
}

/// The nearest number that librdkafka takes, or `None` to leave the value as it is.
pub(super) fn nearest(key: &str, value: &str) -> Option<i64> {
    let (_, range) = RANGES.iter().find(|(name, _)| *name == key)?;
    let number = value.parse().ok().filter(|&number: &i64| number >= -1)?;
    Some(number.clamp(*range.start(), *range.end()))
}

/// `None` unless `key` is the level of one codec.
pub(super) fn check_level(key: &str, value: &str) -> Option<Result<(), String>> {
    let (_, range) = LEVELS.iter().find(|(name, _)| *name == key)?;
    let valid = value.parse().is_ok_and(|level| range.contains(&level));
    let problem = || format!("it must be from {} to {}", range.start(), range.end());
    Some(valid.then_some(()).ok_or_else(problem))
}

/// Translates the settings whose meaning depends on another.
pub(super) fn reconcile(values: &mut BTreeMap<String, String>) {
    let number = |key: &str| values.get(key)?.parse::<i64>().ok();
    let codec = values.get("compression.type").map(|c| c.to_lowercase());
    let codec = codec.unwrap_or_default();
    let level = number(&format!("compression.{codec}.level")).and_then(|level| match &*codec {
        // Java's default picks the fast compressor. To librdkafka, 9 is a very slow one.
        "lz4" if level == 9 => None,
        "zstd" => Some(level.clamp(1, 12)),
        _ => Some(level.min(12)),
    });
    // Java then keeps to the one wait. librdkafka would refuse the pair.
    let longest_wait = number("reconnect.backoff.ms")
        .filter(|&first| first > number("reconnect.backoff.max.ms").unwrap_or(10_000));

    if let Some(level) = level {
        let entry = values.entry("compression.level".to_owned());
        entry.or_insert(level.to_string());
    }
    if let Some(wait) = longest_wait {
        values.insert("reconnect.backoff.max.ms".to_owned(), wait.to_string());
    }
    values.retain(|key, _| LEVELS.iter().all(|(name, _)| name != key));
}
