//! One action on its way from its count to its outcome. It needs no tab to stay open.

use std::time::{Duration, SystemTime};

use tokio::{sync::watch, time::timeout};
use uuid::Uuid;

use super::{
    order::Order,
    plan::{Count, Meter, Outcome},
};
use crate::console::problem::{Problem, Result};

pub(crate) struct Job {
    pub(crate) id: Uuid,
    pub(crate) order: Order,
    pub(crate) began_at: SystemTime,
    pub(crate) meter: Meter,
    pub(super) stage: watch::Sender<Stage>,
    /// Only the first confirmation is kept.
    pub(super) confirmation: watch::Sender<Option<Confirmation>>,
}

#[derive(Clone)]
pub(crate) struct Confirmation {
    pub(crate) actor: String,
    pub(crate) reason: Option<String>,
}

#[derive(Clone)]
pub(crate) enum Stage {
    Counting,
    /// It waits for someone to confirm it.
    Counted(Count),
    /// It may still wait for other actions to end.
    Running(Count),
    Done(Count, Outcome),
    /// Nothing was changed.
    NotRun(Problem),
    /// Its earlier steps stay done.
    Failed(Count, Problem),
}

impl Stage {
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Counting | Self::Running(_))
    }

    pub(crate) fn count(&self) -> Option<&Count> {
        match self {
            Self::Counted(count)
            | Self::Running(count)
            | Self::Done(count, _)
            | Self::Failed(count, _) => Some(count),
            Self::Counting | Self::NotRun(_) => None,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.is_busy() && !matches!(self, Self::Counted(_))
    }
}

impl Confirmation {
    /// A blank reason counts as none.
    pub(crate) fn new(order: &Order, actor: &str, reason: Option<&str>) -> Result<Self> {
        let reason = reason.map(str::trim).filter(|reason| !reason.is_empty());
        if reason.is_none() && order.needs_reason() {
            return Err(Problem::invalid(
                "this needs a reason: say why, in a few words",
            ));
        }
        Ok(Self {
            actor: actor.to_owned(),
            reason: reason.map(String::from),
        })
    }
}

impl Job {
    pub(super) fn new(id: Uuid, order: Order, confirmation: Option<Confirmation>) -> Self {
        Self {
            id,
            order,
            began_at: SystemTime::now(),
            meter: Meter::default(),
            stage: watch::Sender::new(Stage::Counting),
            confirmation: watch::Sender::new(confirmation),
        }
    }

    pub(crate) fn stage(&self) -> Stage {
        self.stage.borrow().clone()
    }

    pub(crate) fn confirmation(&self) -> Option<Confirmation> {
        self.confirmation.borrow().clone()
    }

    /// Lets a counted job run. At any other stage it does nothing, so a second click is harmless.
    pub(crate) fn confirm(&self, confirmation: Confirmation) {
        self.stage.send_if_modified(|stage| {
            let Stage::Counted(count) = stage else {
                return false;
            };
            *stage = Stage::Running(count.clone());
            self.confirmation.send_replace(Some(confirmation));
            true
        });
    }

    /// Ends a job that is counted and not confirmed.
    pub(super) fn expire(&self) {
        self.stage.send_if_modified(|stage| {
            let is_waiting = matches!(stage, Stage::Counted(_));
            if is_waiting {
                *stage = Stage::NotRun(Problem::invalid(
                    "this count is too old to act on: go back, and count again",
                ));
            }
            is_waiting
        });
    }

    /// Waits until the job is no longer busy, or for `longest`.
    pub(crate) async fn rest(&self, longest: Duration) {
        let mut stage = self.stage.subscribe();
        drop(timeout(longest, stage.wait_for(|stage| !stage.is_busy())).await);
    }
}
