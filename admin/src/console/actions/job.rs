//! One action on its way from its count to its outcome. It needs no tab to stay open.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use serde_json::Value;
use tokio::{sync::watch, time::timeout};
use uuid::Uuid;

use super::order::Order;
use crate::{
    actions::{action::Action, outcome::Outcome, plan::Plan},
    console::{
        fields::Fields,
        link::Link,
        problem::{Problem, Result},
    },
    progress::Progress,
};

pub(crate) struct Job {
    pub(crate) id: Uuid,
    pub(crate) order: Order,
    /// The page on which it was asked for.
    pub(in crate::console) from: Option<Link>,
    pub(crate) began_at: SystemTime,
    /// Its plan in words, and its conditions. They outlast the plan, which can hold millions of rows.
    pub(crate) heading: OnceLock<(String, Value)>,
    /// How far its count or its run has come.
    pub(crate) progress: watch::Sender<Option<Progress>>,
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
    Counted(Arc<Plan>),
    /// It may still wait for other actions to end.
    Running,
    Ended(Result<Box<Outcome>>),
    /// Nothing was changed.
    NotRun(Problem),
}

impl Stage {
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Counting | Self::Running)
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.is_busy() && !matches!(self, Self::Counted(_))
    }
}

impl Confirmation {
    /// A blank reason counts as none.
    pub(in crate::console) fn new(action: Action, actor: &str, fields: &Fields) -> Result<Self> {
        let reason = fields.get("reason");
        let reason = reason
            .as_deref()
            .map(str::trim)
            .filter(|reason| !reason.is_empty());
        action.reason(reason)?;
        Ok(Self {
            actor: actor.to_owned(),
            reason: reason.map(String::from),
        })
    }
}

impl Job {
    pub(in crate::console) fn new(
        id: Uuid,
        order: Order,
        from: Option<Link>,
        confirmation: Option<Confirmation>,
    ) -> Self {
        Self {
            id,
            order,
            began_at: SystemTime::now(),
            from,
            heading: OnceLock::new(),
            progress: watch::Sender::new(None),
            stage: watch::Sender::new(Stage::Counting),
            confirmation: watch::Sender::new(confirmation),
        }
    }

    pub(super) fn meter(&self) -> impl FnMut(Progress) + Send + use<> {
        let meter = self.progress.clone();
        move |progress| _ = meter.send_replace(Some(progress))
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
            let Stage::Counted(_) = stage else {
                return false;
            };
            *stage = Stage::Running;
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
