//! One action with what it was given.

use serde_json::{Value, json};

use super::{
    failures,
    gaps::{self, GapAction},
    pause,
    plan::{Meter, Plan},
    requests::{
        CancelRerunRequest, FailuresRequest, GapsRequest, PauseRequest, RerunForm, TimersRequest,
    },
    reruns, timers,
};
use crate::{
    admin::Admin,
    console::{
        link::Link,
        params::Fields,
        problem::{Problem, Result},
        searches::Searches,
    },
};

#[derive(Clone, PartialEq)]
pub(crate) enum Order {
    Pause(PauseRequest),
    Resume(PauseRequest),
    Retry(FailuresRequest),
    Discard(FailuresRequest),
    Rerun(RerunForm),
    /// For a program, which asks for a count if it wants one.
    UncountedRerun(RerunForm),
    CancelRerun(CancelRerunRequest),
    CancelTimers(TimersRequest),
    FireTimers(TimersRequest),
    Gaps(GapAction, GapsRequest),
}

impl Order {
    /// The field `do` names the action.
    pub(crate) fn from_form(mut fields: Fields) -> Result<Self> {
        Ok(match fields.take("do").unwrap_or_default().as_str() {
            "pause" => Self::Pause(fields.read()?),
            "resume" => Self::Resume(fields.read()?),
            "retry" => Self::Retry(fields.read()?),
            "discard" => Self::Discard(fields.read()?),
            "reprocess" => Self::Rerun(fields.read()?),
            "cancel-rerun" => Self::CancelRerun(fields.read()?),
            "cancel-timers" => Self::CancelTimers(fields.read()?),
            "fire-timers" => Self::FireTimers(fields.read()?),
            "acknowledge-gap" => Self::Gaps(GapAction::Acknowledge, fields.read()?),
            "retry-gap" => Self::Gaps(GapAction::Retry, fields.read()?),
            "skip-gap" => Self::Gaps(GapAction::Skip, fields.read()?),
            other => return Err(Problem::invalid(format!("there is no action {other:?}"))),
        })
    }

    /// Changes nothing.
    pub(super) async fn plan(
        self,
        admin: &Admin,
        searches: &Searches,
        meter: &Meter,
    ) -> Result<Plan> {
        match self {
            Self::Pause(request) => pause::pause(request, admin).await,
            Self::Resume(request) => pause::resume(request, admin).await,
            Self::Retry(request) => failures::plan(request, false, admin).await,
            Self::Discard(request) => failures::plan(request, true, admin).await,
            Self::Rerun(request) => reruns::counted(request, searches, meter).await,
            Self::UncountedRerun(request) => reruns::uncounted(request),
            Self::CancelRerun(request) => Ok(reruns::cancel(request)),
            Self::CancelTimers(request) => timers::plan(request, false, admin).await,
            Self::FireTimers(request) => timers::plan(request, true, admin).await,
            Self::Gaps(action, request) => gaps::plan(request, action),
        }
    }

    /// Whatever is given up needs a reason, for the record.
    pub(crate) fn needs_reason(&self) -> bool {
        matches!(
            self,
            Self::Discard(_) | Self::Gaps(GapAction::Acknowledge | GapAction::Skip, _)
        )
    }

    /// Whether it can have millions of rows to count and to change.
    pub(super) fn is_bulk(&self) -> bool {
        matches!(
            self,
            Self::Retry(_) | Self::Discard(_) | Self::CancelTimers(_) | Self::FireTimers(_)
        )
    }

    pub(crate) fn cannot_be_undone(&self) -> bool {
        matches!(
            self,
            Self::Discard(_) | Self::CancelTimers(_) | Self::Gaps(GapAction::Skip, _)
        )
    }

    /// The request's fields.
    pub(crate) fn given(&self) -> Value {
        match self {
            Self::Pause(request) | Self::Resume(request) => json!(request),
            Self::Retry(request) | Self::Discard(request) => json!(request),
            Self::Rerun(request) | Self::UncountedRerun(request) => json!(request),
            Self::CancelRerun(request) => json!(request),
            Self::CancelTimers(request) | Self::FireTimers(request) => json!(request),
            Self::Gaps(_, request) => json!(request),
        }
    }

    /// The page that shows what it acts on, and that page's name.
    pub(crate) fn home(&self) -> (Link, &'static str) {
        let given = self.given();
        match (self, given["consumer"].as_str()) {
            (Self::Retry(_) | Self::Discard(_), consumer) => {
                (Link::failures(consumer), "the failures")
            }
            (Self::CancelTimers(_) | Self::FireTimers(_), _) => (Link::to("timers"), "the timers"),
            (_, Some(consumer)) => (Link::consumer(consumer), "the consumer"),
            (_, None) => (Link::to("overview"), "the overview"),
        }
    }
}
