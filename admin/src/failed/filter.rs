//! Which failures of the outbox or of a consumer to list, or to act on.

use std::time::SystemTime;

use oncebox_core::Param;
use serde_json::{Value, json};

use crate::{
    listing::Limit,
    text::{exact_timestamp, json_bytes},
};

/// An error with `#` for each UUID and number, so that failures of one cause read alike.
pub(super) const CAUSE: &str =
    "regexp_replace(error collate \"C\", '[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+', '#', 'g')";

/// Which failures to list. By default, the oldest 100 of those that wait for an operator.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FailedFilter {
    pub(super) topic: Option<String>,
    key: Option<Vec<u8>>,
    error: Option<String>,
    since: Option<SystemTime>,
    until: Option<SystemTime>,
    pub(super) discarded: bool,
    pub(super) limit: Limit,
    pages_before: u32,
    pub(super) most_counted: Option<u32>,
}

impl FailedFilter {
    /// Only this topic.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = Some(topic.into());
        self
    }

    /// Only this key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Only errors that contain this text in any letter case, or whose [cause](crate::FailureCause::cause) does.
    pub fn error(mut self, text: impl Into<String>) -> Self {
        self.error = Some(text.into());
        self
    }

    /// Only what was held, set aside or discarded at or after this time.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = Some(time);
        self
    }

    /// Only what was held, set aside or discarded before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = Some(time);
        self
    }

    /// Lists what was discarded instead, newest first.
    pub fn discarded(mut self, discarded: bool) -> Self {
        self.discarded = discarded;
        self
    }

    /// The most to list. An action takes all that match.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = Limit(limit);
        self
    }

    /// Which page of that many to list, from 1.
    pub fn page(mut self, page: u32) -> Self {
        self.pages_before = page.saturating_sub(1);
        self
    }

    /// Has `by_cause` stop after this many failures, so that it answers quickly however many there are.
    pub fn most_counted(mut self, failures: u32) -> Self {
        self.most_counted = Some(failures);
        self
    }

    /// The rows of `source` that match. It must have the columns `topic`, `key`, `error` and `at`.
    ///
    /// A cause's pattern is costly, so an error must first have each of its pieces.
    pub(super) fn apply_to(&self, source: &str) -> String {
        format!(
            "from ({source}) as failure
            where ($1 is null or topic = $1) and ($2 is null or key = $2)
                and ($4 is null or at >= $4) and ($5 is null or at < $5)
                and ($3 is null or strpos(lower(error), lower($3)) > 0
                    or strpos($3, '#') > 0 and error like all (array(
                        select '%' || translate(piece, chr(92), '_') || '%' from unnest(string_to_array($3, '#')) as piece
                    )) and strpos({CAUSE}, $3) > 0)"
        )
    }

    /// The parameters of [`apply_to`](Self::apply_to), and then `more`.
    pub(super) fn params<'a>(&'a self, more: &[&'a dyn Param]) -> Vec<&'a dyn Param> {
        let own: &[&dyn Param] = &[
            &self.topic,
            &self.key,
            &self.error,
            &self.since,
            &self.until,
        ];
        [own, more].concat()
    }

    /// One row more than the page, which shows whether another follows.
    pub(super) fn page_clause(&self) -> String {
        let (limit, before) = (u64::from(self.limit.0), u64::from(self.pages_before));
        let offset = (limit * before).min(i64::MAX as u64);
        format!("limit {} offset {offset}", limit + 1)
    }

    pub(super) fn is_whole_topic(&self) -> bool {
        self.topic.is_some()
            && (&self.key, &self.error, self.since, self.until) == (&None, &None, None, None)
    }

    /// As the history shows it.
    pub(super) fn to_json(&self) -> Value {
        json!({
            "topic": self.topic,
            "key": json_bytes(self.key.as_deref()),
            "error": self.error,
            "since": self.since.map(exact_timestamp),
            "until": self.until.map(exact_timestamp),
        })
    }
}
