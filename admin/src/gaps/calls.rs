//! Lists gaps, and acts on those that an operator has chosen.

use oncebox_inbox::store::{
    gaps::review::Scope,
    history::{Action, Reason},
};

use super::gap::GapList;
use crate::{
    database::Database,
    error::{Error, Result},
    listing::Limit,
    pool::Pool,
    selection::Selection,
};

/// Which gaps to list. By default, 100 of those that wait for an operator or stop a partition.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GapFilter {
    topic: Option<String>,
    all: bool,
    limit: Limit,
}

impl GapFilter {
    /// Only this topic.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = Some(topic.into());
        self
    }

    /// Includes the gaps that are acknowledged.
    pub fn all(mut self, all: bool) -> Self {
        self.all = all;
        self
    }

    /// The most to list. It is at least 1.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = Limit(limit.max(1));
        self
    }
}

/// The consumers' gaps. [`Admin::gaps`](crate::Admin::gaps) makes it.
#[derive(Clone, Copy)]
pub struct Gaps<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) consumer: Option<&'a str>,
}

impl<'a> Gaps<'a> {
    /// Only this consumer's.
    #[must_use]
    pub fn of_consumer(mut self, consumer: &'a str) -> Self {
        self.consumer = Some(consumer);
        self
    }

    /// Stopped partitions first, then the newest.
    pub async fn list(self, filter: GapFilter) -> Result<GapList> {
        let scope = Scope {
            consumer: self.consumer,
            topic: filter.topic.as_deref(),
            ids: &[],
        };
        GapList::read(&*self.pool.get().await?, scope, filter.all, filter.limit.0).await
    }

    /// Takes gaps out of the status and the metric, and returns how many. Their records are kept.
    pub async fn acknowledge(self, selection: Selection<i64>, reason: &str) -> Result<u64> {
        self.give_up("gaps ack", false, &selection, reason).await
    }

    /// Has the running consumer read stopped partitions again, and returns how many.
    pub async fn retry(self, selection: Selection<i64>) -> Result<u64> {
        let database = &*self.pool.get().await?;
        let scope = self.checked(database, &selection, true).await?;
        let action = Action::new("gaps retry", selection.to_json()).of(self.consumer);
        action.record(database, scope.retry(database)).await
    }

    /// Has the running consumer give up the corrupt batches at which partitions are stopped, and
    /// returns how many.
    pub async fn skip(self, selection: Selection<i64>, reason: &str) -> Result<u64> {
        self.give_up("gaps skip", true, &selection, reason).await
    }

    /// With `stopped`, acknowledges the gaps that stop a partition, and otherwise the others.
    async fn give_up(
        self,
        command: &str,
        stopped: bool,
        selection: &Selection<i64>,
        reason: &str,
    ) -> Result<u64> {
        let (reason, database) = (Reason::new(reason)?, &*self.pool.get().await?);
        let scope = self.checked(database, selection, stopped).await?;
        let action = Action::new(command, selection.to_json()).of(self.consumer);
        let work = scope.acknowledge(database, stopped, reason);
        action.because(reason).record(database, work).await
    }

    /// Fails unless every id names an open gap that is `stopped`, or is not, so that a typo changes nothing.
    async fn checked(
        self,
        database: &Database,
        selection: &'a Selection<i64>,
        stopped: bool,
    ) -> Result<Scope<'a>> {
        let (ids, topic) = selection.parts()?;
        let scope = Scope {
            consumer: self.consumer,
            topic,
            ids,
        };
        let command = |text: &str| database.schema.command(text);
        let found = GapList::read(database, scope, false, u32::MAX).await?.gaps;
        for id in ids {
            let place = found.binary_search_by(|gap| (stopped, *id).cmp(&(gap.stopped, gap.id)));
            let error = match place {
                Ok(_) => continue,
                Err(_) if !found.iter().any(|gap| gap.id == *id) => Error::not_found(format!(
                    "no open gap has the number {id}: see `{}`",
                    command("gaps list")
                )),
                Err(_) if stopped => Error::invalid(format!(
                    "gap {id} stops no partition: to acknowledge it, run `{}`",
                    command(&format!("gaps ack {id} --reason TEXT"))
                )),
                Err(_) => Error::invalid(format!(
                    "gap {id} stops its partition: run `{}` or `{}`",
                    command(&format!("gaps retry {id}")),
                    command(&format!("gaps skip {id} --reason TEXT"))
                )),
            };
            return Err(error);
        }
        if !found.iter().any(|gap| gap.stopped == stopped) {
            return Err(Error::not_found(format!(
                "that topic has no such gap: see `{}`",
                command("gaps list")
            )));
        }
        Ok(scope)
    }
}
