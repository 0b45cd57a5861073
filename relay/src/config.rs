//! The relay's settings, with their defaults and limits.

use std::time::Duration;

use metrics::Label;
use oncebox_connect::{kafka, postgres::Target};
use oncebox_core::{Schema, Tag};

pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(6);
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const DEFAULT_BATCH_EVENTS: u32 = 30_000;
pub(crate) const DEFAULT_BATCH_BYTES: u64 = 8 << 20;

/// What a consumer can see after a relay has crashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Delivery {
    /// Each event once, for `read_committed` consumers. Uses Kafka transactions.
    #[default]
    ExactlyOnce,
    /// Possibly a batch again, with the same ids. For clusters without transactions.
    AtLeastOnce,
}

/// Checked settings, shared by the parts of a relay.
#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) database: Target,
    /// Marks this relay's transactions on the server.
    pub(crate) tag: Tag,
    pub(crate) schema: Schema,
    pub(crate) kafka: kafka::Settings,
    pub(crate) name: Option<String>,
    pub(crate) delivery: Delivery,
    pub(crate) lease: Duration,
    pub(crate) timeout: Duration,
    pub(crate) batch_events: u32,
    pub(crate) batch_bytes: u64,
    pub(crate) keep_published: Option<Duration>,
    pub(crate) create_topics: bool,
    /// For every metric of this relay.
    pub(crate) labels: Vec<Label>,
    /// Follows the host and the process id where `oncebox status` names the leader.
    pub(crate) holder_suffix: String,
}

impl Config {
    pub(crate) fn new(database: Target, kafka: kafka::Settings) -> Self {
        Self {
            database,
            tag: Tag::unique(),
            schema: Schema::default(),
            kafka,
            name: None,
            delivery: Delivery::default(),
            lease: DEFAULT_LEASE,
            timeout: DEFAULT_TIMEOUT,
            batch_events: DEFAULT_BATCH_EVENTS,
            batch_bytes: DEFAULT_BATCH_BYTES,
            keep_published: None,
            create_topics: false,
            labels: Vec::new(),
            holder_suffix: String::new(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let seconds = Duration::from_secs;
        let rules = [
            (
                self.kafka.get("bootstrap.servers").is_some(),
                "no Kafka brokers: give --brokers HOST:PORT, or set KAFKA_BROKERS",
            ),
            (self.name.as_deref().is_none_or(is_name), NAME_RULE),
            (
                (seconds(1)..=seconds(3600)).contains(&self.lease),
                "the lease must be between 1s and 1h",
            ),
            // A transaction may last twice as long, and brokers allow 15 minutes.
            (
                (seconds(1)..=seconds(300)).contains(&self.timeout),
                "the timeout must be between 1s and 5m",
            ),
            (
                (1..=1_000_000).contains(&self.batch_events),
                "a batch must hold between 1 and 1,000,000 events",
            ),
            (
                (1..=1 << 30).contains(&self.batch_bytes),
                "a batch must hold between 1 byte and 1 GiB",
            ),
            (
                self.keep_published
                    .is_none_or(|period| (seconds(1)..=seconds(3_200_000_000)).contains(&period)),
                "published events can be kept for between 1s and 100 years",
            ),
        ];
        rules
            .into_iter()
            .find(|(holds, _)| !holds)
            .map_or(Ok(()), |(_, problem)| Err(problem))
    }
}

pub(crate) const NAME_RULE: &str =
    "the name must be 1 to 200 ASCII letters, digits, '.', '_' or '-'";

pub(crate) fn is_name(name: &str) -> bool {
    (1..=200).contains(&name.len())
        && name
            .bytes()
            .all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
}
