//! The one way to say which rows to list, or to act on.

use std::time::SystemTime;

use oncebox_inbox::MessageId;
use serde_json::{Map, Value, json};

use crate::{
    error::{Error, Result},
    text::{exact_timestamp, json_bytes},
};

/// Which failures, timers, gaps, messages, kept events or actions. Each condition narrows it.
///
/// A call refuses a condition that its rows do not have, since ignoring it would select more.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Filter {
    pub(crate) consumer: Option<String>,
    pub(crate) ids: Option<Vec<String>>,
    pub(crate) id: Option<MessageId>,
    pub(crate) topic: Option<String>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) error: Option<String>,
    pub(crate) cause: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) since: Option<SystemTime>,
    pub(crate) until: Option<SystemTime>,
    pub(crate) overdue: bool,
    pub(crate) discarded: bool,
    pub(crate) all: bool,
    /// The `seq` of each timer that a page showed, since its name may be another's by now.
    pub(crate) seen: Option<Vec<i64>>,
    limit: Option<u32>,
    pages_before: u32,
}

impl Filter {
    /// Only this consumer's. Without it, failures are the outbox's.
    pub fn consumer(mut self, consumer: impl Into<String>) -> Self {
        self.consumer = Some(consumer.into());
        self
    }

    /// Only these, by the ids that a list gave. A timer's name will do too. No ids select nothing.
    pub fn ids(mut self, ids: impl IntoIterator<Item = impl ToString>) -> Self {
        self.ids = Some(ids.into_iter().map(|id| id.to_string()).collect());
        self
    }

    /// The message to run again, by the id that its consumer sees. Or the rerun to cancel.
    pub fn id(mut self, id: impl Into<MessageId>) -> Self {
        self.id = Some(id.into());
        self
    }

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

    /// Only errors that contain this text in any letter case, or whose cause does.
    pub fn error(mut self, text: impl Into<String>) -> Self {
        self.error = Some(text.into());
        self
    }

    /// Only failures with exactly this [cause](crate::FailureCause::cause).
    pub fn cause(mut self, cause: impl Into<String>) -> Self {
        self.cause = Some(cause.into());
        self
    }

    /// Only timers whose names start with this.
    pub fn name_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.name = Some(prefix.into());
        self
    }

    /// Only what failed, was stamped, was published or began at or after this time.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.since = Some(time);
        self
    }

    /// Only what did so before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.until = Some(time);
        self
    }

    /// Only timers that have been due for more than five seconds.
    pub fn overdue(mut self, overdue: bool) -> Self {
        self.overdue = overdue;
        self
    }

    /// Lists the failures that were discarded instead, newest first.
    pub fn discarded(mut self, discarded: bool) -> Self {
        self.discarded = discarded;
        self
    }

    /// Lets an action take everything. A list of gaps then has the acknowledged ones too.
    pub fn all(mut self, all: bool) -> Self {
        self.all = all;
        self
    }

    /// The most to list, in place of 100. An action takes all that match.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = Some(limit);
        self
    }

    /// Which page of that many failures to list, from 1.
    pub fn page(mut self, page: u32) -> Self {
        self.pages_before = page.saturating_sub(1);
        self
    }

    /// Whether it has a condition besides whose rows, and which list of them.
    pub fn is_narrowed(&self) -> bool {
        let widest = ["consumer", "discarded", "all"];
        self.given().keys().any(|name| !widest.contains(&&**name))
    }

    pub(crate) fn most(&self) -> u32 {
        self.limit.unwrap_or(100)
    }

    /// One row more than the page, which shows whether another follows.
    pub(crate) fn page_clause(&self) -> String {
        let limit = u64::from(self.most());
        let offset = (limit * u64::from(self.pages_before)).min(i64::MAX as u64);
        format!("limit {} offset {offset}", limit + 1)
    }

    /// The conditions that it has, as the history shows them.
    pub(crate) fn given(&self) -> Map<String, Value> {
        let id = self.id.as_ref().map(MessageId::as_bytes);
        let conditions = [
            ("consumer", json!(self.consumer)),
            ("ids", json!(self.ids)),
            ("id", json!(json_bytes(id))),
            ("topic", json!(self.topic)),
            ("key", json!(json_bytes(self.key.as_deref()))),
            ("error", json!(self.error)),
            ("cause", json!(self.cause)),
            ("name", json!(self.name)),
            ("since", json!(self.since.map(exact_timestamp))),
            ("until", json!(self.until.map(exact_timestamp))),
            ("overdue", json!(self.overdue)),
            ("discarded", json!(self.discarded)),
            ("all", json!(self.all)),
        ];
        let given = conditions.into_iter();
        let given = given.filter(|(_, value)| !value.is_null() && *value != false);
        given.map(|(name, value)| (name.into(), value)).collect()
    }

    /// Fails if it has a condition that is not among `taken`, which has spaces between the names.
    pub(crate) fn allow(&self, taken: &str) -> Result<()> {
        check_names(self.given().keys(), taken)
    }

    /// The ids as numbers or UUIDs, in order and each once. `what` ends the error for one that is not.
    pub(crate) fn parsed_ids<Id: std::str::FromStr + Ord>(
        &self,
        what: &str,
    ) -> Result<Option<Vec<Id>>> {
        let parse = |text: &String| {
            let id = text.trim().parse::<Id>();
            id.map_err(|_| Error::invalid(format!("{text:?} is not {what}")))
        };
        let Some(ids) = &self.ids else {
            return Ok(None);
        };
        let mut ids = ids.iter().map(parse).collect::<Result<Vec<_>>>()?;
        ids.sort_unstable();
        ids.dedup();
        Ok(Some(ids))
    }
}

pub(crate) fn check_names(
    mut given: impl Iterator<Item = impl AsRef<str>>,
    taken: &str,
) -> Result<()> {
    match given.find(|name| !taken.split(' ').any(|one| one == name.as_ref())) {
        None => Ok(()),
        Some(name) => Err(Error::invalid(format!(
            "{:?} is not taken here: give some of {}",
            name.as_ref(),
            taken.replace(' ', ", ")
        ))),
    }
}
