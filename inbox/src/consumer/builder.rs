//! A consumer's settings, and their checks.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    Consumer, Definition, IdSource, crashes::Traces, handler::Handler, kafka::KafkaSettings,
    offsets::Load, retry::RetryPolicy,
};
use crate::{Error, ErrorKind, Inbox, Pool};

/// Keeps every deadline that is derived from a setting within range of the clock and of Postgres.
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);
const MAX_CONCURRENCY: usize = 10_000;

pub(super) struct Settings {
    pub(super) topics: Vec<String>,
    pub(super) kafka: KafkaSettings,
    pub(super) start_at_end: bool,
    pub(super) id: IdSource,
    pub(super) window: Option<Duration>,
    pub(super) concurrency: usize,
    pub(super) batch_size: usize,
    pub(super) buffer: Load,
    pub(super) retry: RetryPolicy,
    pub(super) handler_timeout: Duration,
    pub(super) hold_keys: bool,
    pub(super) grace_period: Duration,
}

/// A [`Consumer`]'s settings. One of the `build` methods ends them with the handler.
#[must_use]
pub struct ConsumerBuilder<P> {
    inbox: Inbox<P>,
    settings: Settings,
}

impl<P: Pool> ConsumerBuilder<P> {
    pub(super) fn new(inbox: Inbox<P>, brokers: String) -> Self {
        let settings = Settings {
            topics: Vec::new(),
            kafka: KafkaSettings::new(brokers),
            start_at_end: false,
            id: IdSource::default(),
            window: None,
            concurrency: inbox
                .store()
                .pool
                .max_size()
                .saturating_sub(1)
                .clamp(1, MAX_CONCURRENCY),
            batch_size: 1,
            buffer: Load {
                messages: 20_000,
                bytes: 64 << 20,
            },
            retry: RetryPolicy::default(),
            handler_timeout: Duration::from_secs(30),
            hold_keys: true,
            grace_period: Duration::from_secs(20),
        };
        Self { inbox, settings }
    }

    /// Adds a topic to read.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.settings.topics.push(topic.into());
        self
    }

    /// Where each message's id is. Default: the header `id`, then `ce_id`, then `messageId`.
    pub fn id(mut self, source: IdSource) -> Self {
        self.settings.id = source;
        self
    }

    /// Takes a copy for a duplicate only if its timestamp is less than `window` before or after
    /// that of an accepted copy. Copies that are a window apart all pass, in any order.
    pub fn window(mut self, window: Duration) -> Self {
        self.settings.window = Some(window);
        self
    }

    /// How many handlers run at once. Default: the pool's size less one, which is left for offsets.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.settings.concurrency = handlers;
        self
    }

    /// The most that is read and not yet handled. Default: 20,000 messages and 64 MiB.
    pub fn buffer(mut self, messages: usize, bytes: usize) -> Self {
        self.settings.buffer = Load { messages, bytes };
        self
    }

    /// How often a message is tried before it is set aside. Default: 10.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.settings.retry.attempts = attempts;
        self
    }

    /// The wait between attempts, which doubles from `first` up to `longest`, less up to half for
    /// jitter. Default: 200 ms and 30 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.settings.retry.first, self.settings.retry.longest) = (first, longest);
        self
    }

    /// How long a handler may take before it is dropped and an attempt is spent. Default: 30 s.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = timeout;
        self
    }

    /// Whether later messages with the same key wait for one that is set aside. Default: they do.
    pub fn hold_keys(mut self, hold: bool) -> Self {
        self.settings.hold_keys = hold;
        self
    }

    /// The longest that [`Consumer::run`] takes to return after shutdown. Default: 20 s.
    pub fn grace_period(mut self, grace: Duration) -> Self {
        self.settings.grace_period = grace;
        self
    }

    /// Skips what the topics hold when this consumer starts for the very first time. Partitions
    /// and topics that are added later are read from their beginning.
    pub fn start_at_end(mut self) -> Self {
        self.settings.start_at_end = true;
        self
    }

    /// A librdkafka setting, such as `security.protocol`, `group.id` or `group.protocol`. Those that
    /// would break a promise are refused when the consumer is built.
    pub fn kafka_setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.kafka.given.push((name.into(), value.into()));
        self
    }

    /// Supplies tokens for `sasl.mechanism=OAUTHBEARER`, each with the time at which it expires.
    /// Called on the consumer's own thread, so it may block.
    pub fn oauth_tokens(
        mut self,
        source: impl Fn() -> Result<(String, SystemTime), Box<dyn std::error::Error + Send + Sync>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.settings.kafka.token = Some(Arc::new(source));
        self
    }

    pub(super) fn finish(mut self, batch_size: usize, handler: Handler) -> Result<Consumer, Error> {
        self.settings.batch_size = batch_size;
        self.settings.topics.sort();
        self.settings.topics.dedup();
        let records = &self.inbox.records;
        records.validate()?;
        if let Some(problem) = self.settings.problem(records.retention) {
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        let kafka = &mut self.settings.kafka;
        let addresses = super::brokers::settings(&kafka.config(&records.name)?)?;
        kafka.given.extend(addresses);
        Ok(Consumer(Arc::new(Definition {
            store: self.inbox.store(),
            settings: self.settings,
            handler,
            traces: Traces::default(),
        })))
    }
}

impl Settings {
    fn problem(&self, retention: Duration) -> Option<String> {
        if let Some(topic) = self.topics.iter().find(|topic| !is_topic_name(topic)) {
            let topic: String = topic.chars().take(80).collect();
            return Some(format!(
                "{topic:?} cannot name a topic: use 1 to 249 ASCII letters, digits, '.', '_' or '-'"
            ));
        }
        let waits = Duration::from_millis(1)..=MAX_WAIT;
        let rules = [
            (
                !self.topics.is_empty(),
                "the consumer has no topic: call `.topic(name)`",
            ),
            (
                (1..=MAX_CONCURRENCY).contains(&self.concurrency),
                "`concurrency` must be 1 to 10,000",
            ),
            (self.batch_size > 0, "a batch must hold at least 1 message"),
            (
                self.buffer.messages > 0 && self.buffer.bytes > 0,
                "`buffer` must be at least 1 message and 1 byte",
            ),
            (self.retry.attempts > 0, "`attempts` must be at least 1"),
            (
                waits.contains(&self.retry.first)
                    && (self.retry.first..=MAX_WAIT).contains(&self.retry.longest),
                "`backoff` must be 1 ms to 24 hours, with the shorter wait first",
            ),
            (
                waits.contains(&self.handler_timeout),
                "`handler_timeout` must be 1 ms to 24 hours",
            ),
            (
                waits.contains(&self.grace_period),
                "`grace_period` must be 1 ms to 24 hours",
            ),
            (
                self.window
                    .is_none_or(|window| window.as_millis() > 0 && window <= retention),
                "`window` must be at least 1 ms, and no longer than the inbox's retention",
            ),
        ];
        let broken = rules.iter().find(|(kept, _)| !kept);
        broken
            .map(|(_, rule)| (*rule).to_owned())
            .or_else(|| self.id.problem())
    }

    /// How long to wait for Postgres around a handler. A claim may wait for a frozen consumer's
    /// transaction, and a rollback for an abandoned statement; the server ends both before this.
    pub(super) fn patience(&self) -> Duration {
        self.handler_timeout + Duration::from_secs(10)
    }
}

fn is_topic_name(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(legal) && !matches!(name, "." | "..")
}
