//! Acknowledging gaps, and getting past corrupt records.

use oncebox_core::IfSome;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    plan::{Outcome, Plan},
    requests::{GapsRequest, selection},
};
use crate::{console::problem::Result, gaps::calls::Gaps, words::count};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GapAction {
    Acknowledge,
    Retry,
    Skip,
}

/// How many gaps an action took.
#[derive(Serialize, ToSchema)]
pub(crate) struct GapCount {
    gaps: u64,
}

pub(super) fn plan(request: GapsRequest, action: GapAction) -> Result<Plan> {
    let (verb, done, note) = match action {
        GapAction::Acknowledge => (
            "Acknowledge",
            "Acknowledged",
            "This brings no record back. The gap stays on record, and leaves the status.",
        ),
        GapAction::Retry => (
            "Retry",
            "A running consumer will retry",
            "The consumer reads the damaged records again.",
        ),
        GapAction::Skip => (
            "Skip",
            "A running consumer will skip",
            "The consumer gives up the damaged batch of records, and goes on behind it.",
        ),
    };
    let what = format!("{verb} {}", count(request.ids.len(), "gap"));
    let selection = selection(request.ids, request.topic)?;
    let plan = Plan::new(what, async move |run| {
        let consumer = request.consumer.as_deref();
        let gaps = run.admin.gaps().if_some(consumer, Gaps::of_consumer);
        let gaps = match action {
            GapAction::Acknowledge => gaps.acknowledge(selection, &run.reason).await?,
            GapAction::Retry => gaps.retry(selection).await?,
            GapAction::Skip => gaps.skip(selection, &run.reason).await?,
        };
        Ok(Outcome::new(
            format!("{done} {}.", count(gaps, "gap")),
            GapCount { gaps },
        ))
    });
    Ok(plan.note(note))
}
