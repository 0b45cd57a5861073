//! How oncebox's transactions begin: their isolation level, and what the server lets them wait for.
//!
//! Closing a socket does not end a backend that waits, so only the server can bound a wait. All
//! settings are local to the transaction, since a pooler lends the session to others.

use std::time::Duration;

use crate::{Tag, tag::CLASS};

/// The server gives up this much before the client at most, so that its answer arrives in time.
const LONGEST_HEAD_START: Duration = Duration::from_secs(1);

/// What the server enforces on one transaction. No limit applies to the wait of its commit for a
/// standby: a commit that is cancelled there becomes visible without being replicated.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Limits {
    statement: Option<Duration>,
    lock: Option<Duration>,
    idle: Option<Duration>,
    tag: Option<Tag>,
}

impl Limits {
    /// For a client that waits until `deadline` for each answer.
    pub fn within(deadline: Duration) -> Self {
        Self {
            statement: Some(deadline - (deadline / 10).min(LONGEST_HEAD_START)),
            idle: Some(deadline),
            ..Self::default()
        }
    }

    /// Ends a wait for a lock sooner, and with an error of its own.
    pub fn lock_wait(mut self, longest: Duration) -> Self {
        self.lock = Some(longest);
        self
    }

    /// How long a silent client may keep the transaction open.
    pub fn idle(mut self, longest: Duration) -> Self {
        self.idle = Some(longest);
        self
    }

    /// Lets another connection find the transaction's backend.
    pub fn tag(mut self, tag: Tag) -> Self {
        self.tag = Some(tag);
        self
    }

    /// Begins a transaction of oncebox's own. At a stricter level, its reads would make Postgres
    /// abort the application's serializable transactions.
    pub fn begin(&self) -> String {
        format!("begin isolation level read committed; {}", self.apply())
    }

    /// Puts the limits on an open transaction. A shorter timeout of the role's stays.
    pub fn apply(&self) -> String {
        let lower = |name: &str, limit| {
            let ms = millis(limit);
            format!(
                "case when current_setting('{name}')::interval not between '1 ms' and '{ms} ms' \
                 then set_config('{name}', '{ms}', true) end"
            )
        };
        let calls = [
            self.tag.map(Tag::take),
            self.statement.map(|at| lower("statement_timeout", at)),
            self.lock.map(|at| lower("lock_timeout", at)),
        ];
        let calls: Vec<_> = calls.into_iter().flatten().collect();
        let idle = self.idle.map(|idle| {
            let ms = millis(idle);
            format!("set local idle_in_transaction_session_timeout = {ms}; ")
        });
        format!("{}select {}", idle.unwrap_or_default(), calls.join(", "))
    }

    /// An expression that is always true, with which a prepared statement takes the tag and bounds its
    /// own waits for locks. It saves a request where that statement sets the other limits itself. Its
    /// parameters are numbered from `first`.
    pub fn expression(first: usize) -> String {
        let (tag, ms) = (first, first + 1);
        format!(
            "num_nulls(pg_try_advisory_xact_lock_shared({CLASS}, ${tag}), case \
             when current_setting('lock_timeout')::interval not between '1 ms' and ${ms} * interval '1 ms' \
             and ${ms} is not null then set_config('lock_timeout', ${ms}::text, true) end) >= 0"
        )
    }

    /// The parameters of [`expression`](Self::expression). A running statement cannot give itself a
    /// timeout, so its limit goes on each wait for a lock.
    pub fn params(&self) -> [Option<i32>; 2] {
        [self.tag.map(|tag| tag.0), self.statement.map(millis)]
    }
}

/// Postgres takes 0 for no limit, and nothing beyond 32 bits.
fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX).max(1)
}
