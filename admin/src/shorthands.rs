//! Short ways to some actions. Each is one call of [`Admin::plan`], [`Admin::run`] or [`Admin::act`].

use serde::Serialize;

use crate::{
    actions::{action::Action, plan::Plan, state::OutcomeState},
    admin::Admin,
    error::{Error, Result},
    filter::Filter,
    progress::Progress,
};

/// The filter of failures.
pub type FailedFilter = Filter;

/// The plan of an [`Action::Replay`].
pub type ReplayPlan = Plan;

/// How a pause of the relay took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Paused {
    /// False if it was paused already.
    pub changed: bool,
    /// False if one batch may or may not be in Kafka. A running relay will find out which.
    pub settled: bool,
}

/// Retries one consumer's failures.
///
/// ```no_run
/// # async fn example(admin: oncebox_admin::Admin) -> Result<(), oncebox_admin::Error> {
/// let billing = admin.failed_messages("billing");
/// let chosen = billing.choose(oncebox_admin::FailedFilter::default().error("unknown currency")).await?;
/// billing.retry(&chosen, |_progress| {}).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
pub struct FailedMessages<'a>(&'a Admin, &'a str);

impl FailedMessages<'_> {
    /// Plans an [`Action::Retry`].
    pub async fn choose(self, filter: FailedFilter) -> Result<Plan> {
        let is_all = filter.all || !filter.is_narrowed();
        (self.0)
            .count(Action::Retry, filter.consumer(self.1).all(is_all))
            .await
    }

    /// Runs that, and returns how many messages it took.
    pub async fn retry(self, plan: &Plan, progress: impl FnMut(Progress) + Send) -> Result<u64> {
        self.0.run_as(Action::Retry, plan, progress).await
    }
}

impl Admin {
    /// Stops publishing until [`resume`](Self::resume), also across restarts. It returns once
    /// nothing more can reach Kafka, or says that something still might.
    pub async fn pause(&self) -> Result<Paused> {
        let outcome = self.act(Action::Pause, Filter::default(), drop).await?;
        let (changed, settled) = (outcome.count > 0, outcome.state != OutcomeState::Waiting);
        Ok(Paused { changed, settled })
    }

    /// Starts publishing again, and returns whether it was paused.
    pub async fn resume(&self) -> Result<bool> {
        let outcome = self.act(Action::Resume, Filter::default(), drop).await?;
        Ok(outcome.count > 0)
    }

    /// Runs a replay, and returns how many events it has staged.
    pub async fn replay(
        &self,
        plan: &ReplayPlan,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<u64> {
        self.run_as(Action::Replay, plan, progress).await
    }

    /// The messages that a consumer has set aside.
    pub fn failed_messages<'a>(&'a self, consumer: &'a str) -> FailedMessages<'a> {
        FailedMessages(self, consumer)
    }

    async fn run_as(
        &self,
        action: Action,
        plan: &Plan,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<u64> {
        match plan.action == action {
            true => Ok(self.run(plan, progress).await?.count),
            false => Err(Error::invalid("this is the plan of another action")),
        }
    }
}
