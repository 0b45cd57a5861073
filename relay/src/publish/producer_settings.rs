//! The producer's settings: our defaults, the user's, and those that the promises fix.

use std::time::Duration;

use oncebox_connect::kafka::{Role, transactional_id::transaction_timeout};
use rdkafka::ClientConfig;

use crate::config::Config;

/// The largest event that can be staged, with room for its id and framing.
const MESSAGE_MAX_BYTES: u64 = 8_400_000;
/// Just under a broker's default limit.
const RECORD_BATCH_BYTES: u64 = 1_000_000;
/// Longer than librdkafka's default, since a commit slower than this costs a new producer.
const RETRY_BACKOFF_MS: u64 = 300;
/// Just under librdkafka's default `message.timeout.ms`, which it must be.
const LONGEST_LINGER_MS: u32 = 299_999;
/// All that an idempotent producer may have.
const MAX_IN_FLIGHT: u64 = 5;

/// How events are packed into Kafka's record batches, which a broker accepts or refuses whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    /// As many as fit into `batch.size`, halved this often.
    Together { halvings: u32 },
    /// Each event alone, so that a refusal is its own.
    Alone,
    /// Two at a time, so that a lone record adds its partition to the transaction and stays queued.
    Pairs,
}

pub(super) fn client_config(
    config: &Config,
    transactional_id: Option<&str>,
    packing: Packing,
) -> ClientConfig {
    let transaction_timeout = transaction_timeout(config.timeout).as_millis().to_string();
    // Often enough to learn of a quota before the timeout that it causes.
    let statistics_interval = (config.timeout / 4).as_millis().to_string();
    let defaults = [
        ("compression.codec", "lz4"),
        // Every batch ends with a flush, which cuts this short.
        ("queue.buffering.max.ms", "100"),
        ("message.max.bytes", &MESSAGE_MAX_BYTES.to_string()),
        ("retry.backoff.ms", &RETRY_BACKOFF_MS.to_string()),
        ("reconnect.backoff.max.ms", "1000"),
        ("socket.keepalive.enable", "true"),
        ("statistics.interval.ms", &statistics_interval),
        // Topics are looked up before a send, so this only delays noticing a deleted one.
        ("topic.metadata.propagation.max.ms", "2000"),
        ("transaction.timeout.ms", &transaction_timeout),
    ];
    let in_flight = number(config, "max.in.flight", MAX_IN_FLIGHT).min(MAX_IN_FLIGHT);
    let mut client = config.kafka.config(Role::Producer, &defaults);
    client
        .set("enable.idempotence", "true")
        .set(
            "max.in.flight.requests.per.connection",
            in_flight.to_string(),
        )
        // Only its report shows whether a record was acknowledged by the broker itself.
        .set("delivery.report.only.error", "false")
        .set("partitioner", "murmur2_random")
        // Our own batch is the bound.
        .set("queue.buffering.max.messages", "0")
        .set("queue.buffering.max.kbytes", i32::MAX.to_string());
    match packing {
        Packing::Together { halvings } => {
            let bytes = number(config, "batch.size", RECORD_BATCH_BYTES) >> halvings;
            client.set("batch.size", bytes.max(1).to_string())
        }
        Packing::Alone => client.set("batch.num.messages", "1"),
        Packing::Pairs => {
            let longest = client
                .get("transaction.timeout.ms")
                .and_then(|ms| ms.parse().ok());
            let linger = (longest.unwrap_or(1000u32).saturating_sub(1)).min(LONGEST_LINGER_MS);
            for setting in [
                "linger.ms",
                "message.timeout.ms",
                "delivery.timeout.ms",
                "batch.size",
            ] {
                client.remove(setting);
            }
            client
                .set("batch.num.messages", "2")
                .set("queue.buffering.max.ms", linger.to_string())
        }
    };
    match (transactional_id, packing) {
        (Some(id), _) => client.set("transactional.id", id),
        // One event of a key is sent at a time, and the producer must go on after a refusal.
        (None, Packing::Alone) => client.set("enable.idempotence", "false"),
        // Otherwise the producer would drop a refused or expired record and go on with later ones.
        (None, _) => client
            .set("enable.gapless.guarantee", "true")
            .set("message.timeout.ms", "0"),
    };
    client
}

pub(super) fn message_max_bytes(config: &Config) -> usize {
    number(config, "message.max.bytes", MESSAGE_MAX_BYTES) as usize
}

/// librdkafka waits at least this long before it sends a request again.
pub(super) fn shortest_backoff(config: &Config) -> Duration {
    let first = number(config, "retry.backoff.ms", RETRY_BACKOFF_MS);
    let longest = number(config, "retry.backoff.max.ms", 1000);
    Duration::from_millis(first.min(longest)).mul_f32(0.8)
}

fn number(config: &Config, setting: &str, default: u64) -> u64 {
    let value = config.kafka.get(setting);
    value.and_then(|text| text.parse().ok()).unwrap_or(default)
}
