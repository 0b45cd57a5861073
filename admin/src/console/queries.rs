//! The parameters of the reads that the pages and the API share.

use oncebox_core::IfSome;
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::{
    params::{bytes, limit, time},
    problem::{Problem, Result},
};
use crate::{failed::filter::FailedFilter, history::HistoryFilter, timers::calls::TimerFilter};

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct FailuresQuery {
    /// This consumer's messages, instead of the outbox's events.
    pub(super) consumer: Option<String>,
    /// Only this topic.
    pub(super) topic: Option<String>,
    /// Only this key.
    pub(super) key: Option<String>,
    /// The same, for a key that is not text.
    pub(super) key_hex: Option<String>,
    /// Only errors that contain this text, or have this cause.
    pub(super) error: Option<String>,
    /// Only what failed at or after this: an RFC 3339 time, or an age such as 2h.
    pub(super) since: Option<String>,
    /// Only what failed before this.
    pub(super) until: Option<String>,
    /// What was discarded instead, newest first.
    pub(super) discarded: bool,
    /// The most to list, up to 1000.
    pub(super) limit: Option<u32>,
    /// Which page of that many, from 1.
    pub(super) page: Option<u32>,
}

impl FailuresQuery {
    pub(super) fn key(&self) -> Result<Option<Vec<u8>>> {
        bytes("key", &self.key, &self.key_hex)
    }

    pub(super) fn has_conditions(&self) -> bool {
        let conditions = [
            &self.topic,
            &self.key,
            &self.key_hex,
            &self.error,
            &self.since,
            &self.until,
        ];
        conditions.into_iter().any(Option::is_some)
    }

    pub(super) fn filter(&self, default_limit: u32) -> Result<FailedFilter> {
        Ok(FailedFilter::default()
            .discarded(self.discarded)
            .if_some(self.topic.as_ref(), FailedFilter::topic)
            .if_some(self.key()?, FailedFilter::key)
            .if_some(self.error.as_ref(), FailedFilter::error)
            .if_some(time("since", &self.since)?, FailedFilter::since)
            .if_some(time("until", &self.until)?, FailedFilter::until)
            .limit(limit(self.limit, default_limit)?)
            .page(self.page.unwrap_or(1)))
    }
}

pub(super) fn event_id(text: &str) -> Result<Uuid> {
    let advice = "an event's id is a UUID, and a consumer's message needs the consumer's name";
    (text.trim().parse())
        .map_err(|_| Problem::invalid(format!("{text:?} is not an event's id: {advice}")))
}

pub(super) fn message_number(text: &str) -> Result<i64> {
    let advice = "use the number that the list of failures gives";
    (text.trim().parse()).map_err(|_| {
        Problem::invalid(format!(
            "{text:?} is not a set-aside message's id: {advice}"
        ))
    })
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct TimersQuery {
    /// Only this topic.
    pub(super) topic: Option<String>,
    /// Only this key.
    pub(super) key: Option<String>,
    /// Only names that start with this.
    pub(super) name: Option<String>,
    /// Only those that have been due for more than five seconds.
    pub(super) overdue: bool,
    /// The most to list, up to 1000.
    pub(super) limit: Option<u32>,
}

impl TimersQuery {
    pub(super) fn filter(&self, default_limit: u32) -> Result<TimerFilter> {
        Ok(TimerFilter::default()
            .overdue(self.overdue)
            .if_some(self.topic.as_ref(), TimerFilter::topic)
            .if_some(self.key.as_deref(), TimerFilter::key)
            .if_some(self.name.as_ref(), TimerFilter::name_prefix)
            .limit(limit(self.limit, default_limit)?))
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct HistoryQuery {
    /// Only what was aimed at this consumer.
    pub(super) consumer: Option<String>,
    /// Only what began at or after this: an RFC 3339 time, or an age such as 2h.
    pub(super) since: Option<String>,
    /// The most to list, up to 1000.
    pub(super) limit: Option<u32>,
}

impl HistoryQuery {
    pub(super) fn filter(&self) -> Result<HistoryFilter> {
        Ok(HistoryFilter::default()
            .if_some(self.consumer.as_ref(), HistoryFilter::consumer)
            .if_some(time("since", &self.since)?, HistoryFilter::since)
            .limit(limit(self.limit, 100)?))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct RerunQuery {
    /// The consumer's name.
    pub(super) consumer: String,
    /// The rerun's id.
    pub(super) id: Uuid,
}
