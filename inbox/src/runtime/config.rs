//! A consumer's settings, and their checks.

use std::time::Duration;

use super::{blame::decide::RetryPolicy, queue::partition::Load};
use crate::id_source::Ids;

/// Keeps every deadline that is derived from a setting within range of the clock and of Postgres.
const MAX_WAIT: Duration = Duration::from_secs(24 * 3600);
const MAX_CONCURRENCY: usize = 10_000;

pub(crate) struct Config {
    pub(crate) topics: Vec<String>,
    pub(crate) ids: Ids,
    pub(crate) window: Option<Duration>,
    pub(crate) concurrency: usize,
    pub(crate) batch_size: usize,
    /// Whether the handler takes one message, and so gets a batch's one after another.
    pub(crate) in_turn: bool,
    pub(crate) buffer: Load,
    pub(crate) retry: RetryPolicy,
    pub(crate) handler_timeout: Duration,
    pub(crate) hold_keys: bool,
    pub(crate) grace_period: Duration,
}

impl Config {
    pub(crate) fn for_pool_size(connections: usize) -> Self {
        Self {
            topics: Vec::new(),
            ids: Ids::default(),
            window: None,
            concurrency: connections.saturating_sub(1).clamp(1, MAX_CONCURRENCY),
            batch_size: 1,
            in_turn: false,
            buffer: Load {
                messages: 20_000,
                bytes: 64 << 20,
            },
            retry: RetryPolicy::default(),
            handler_timeout: Duration::from_secs(30),
            hold_keys: true,
            grace_period: Duration::from_secs(20),
        }
    }

    pub(crate) fn problem(&self, retention: Duration) -> Option<String> {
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
            .or_else(|| self.ids.problem(&self.topics))
    }
}

fn is_topic_name(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(legal) && !matches!(name, "." | "..")
}
