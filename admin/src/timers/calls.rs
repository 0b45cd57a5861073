//! Listing, cancelling and firing timers.

use oncebox_core::Params;
use oncebox_inbox::store::Runner;

use super::{
    change::{ChangedTimers, change},
    chosen::{ChosenTimers, find},
    timer::{ScheduledTimer, TimerDetails},
};
use crate::{
    error::Result,
    listing::{Limit, Page},
    pool::Pool,
    progress::Progress,
    selection::Selection,
    store::timers,
};

/// The timers that have not fired. From [`Admin::timers`](crate::Admin::timers).
///
/// A timer is given by its name, or by its event's id as text. Finding one by id reads all timers.
pub struct Timers<'a> {
    pub(crate) pool: &'a Pool,
}

/// Which timers to list. By default, the first 100 to fire.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TimerFilter {
    topic: Option<String>,
    key: Option<Vec<u8>>,
    name_prefix: Option<String>,
    overdue: bool,
    limit: Limit,
}

impl TimerFilter {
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

    /// Only names that start with this.
    pub fn name_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.name_prefix = Some(prefix.into());
        self
    }

    /// Only those that have been due for more than five seconds.
    pub fn overdue(mut self, overdue: bool) -> Self {
        self.overdue = overdue;
        self
    }

    /// The most to list.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = Limit(limit);
        self
    }
}

impl Timers<'_> {
    /// In the order in which they fire.
    pub async fn list(&self, filter: TimerFilter) -> Result<Page<ScheduledTimer>> {
        let params: Params = &[
            &filter.topic,
            &filter.key,
            &filter.name_prefix,
            &filter.overdue,
            &(i64::from(filter.limit.0) + 1),
        ];
        let rows = self.pool.get().await?.rows(&timers::list(), params).await?;
        Page::of_rows(&rows, filter.limit.0, ScheduledTimer::from_row)
    }

    /// One timer, with its headers and payload.
    pub async fn show(&self, name_or_id: &str) -> Result<TimerDetails> {
        let rows = find(&*self.pool.get().await?, &[name_or_id.to_owned()], true).await?;
        TimerDetails::from_row(&rows[0])
    }

    /// Counts the timers to cancel or fire, and changes nothing.
    pub async fn choose(&self, selection: Selection<String>) -> Result<ChosenTimers> {
        ChosenTimers::read(&*self.pool.get().await?, &selection).await
    }

    /// Deletes timers, so that they are never published.
    ///
    /// It works in steps. After an error, the earlier steps stay done.
    pub async fn cancel(
        &self,
        chosen: &ChosenTimers,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<ChangedTimers> {
        change(self.pool, "timers cancel", timers::CANCEL, chosen, progress).await
    }

    /// Moves timers to the outbox now, in the order of their due times. It goes in steps, as
    /// [`cancel`](Self::cancel) does.
    pub async fn fire(
        &self,
        chosen: &ChosenTimers,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<ChangedTimers> {
        change(self.pool, "timers fire", timers::FIRE, chosen, progress).await
    }
}
