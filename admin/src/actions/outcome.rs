//! Judges what came of an action, and says so.

use serde::Serialize;

use super::{
    action::Action,
    plan::{Figures, Plan, Work},
    state::OutcomeState,
};
use crate::{reruns::status::Rerun, words::sentence};

/// What came of an action. One that fails gives an error instead, which says how far it had come.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Outcome {
    /// Whether it is done.
    #[serde(rename = "outcome")]
    pub state: OutcomeState,
    /// What was done, and why anything was not.
    pub message: String,
    /// How many of the counted rows it changed.
    pub count: u64,
    /// How many it left alone, with the ids that named nothing.
    pub missed: u64,
    /// The rerun that it began.
    #[serde(skip)]
    pub rerun: Option<Rerun>,
    #[serde(flatten)]
    figures: Figures,
    /// For a pause or its end, false if it was so already.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<bool>,
    /// For a pause, whether it has taken effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    settled: Option<bool>,
}

/// What an action's steps have done.
#[derive(Default)]
pub(super) struct Done {
    pub(super) count: u64,
    /// The held topics that it has released.
    pub(super) topics: u64,
    /// Whether it has ended a rerun's search, which changes no counted row.
    pub(super) ended_search: bool,
    /// Why it has not taken effect yet, as a clause.
    pub(super) hindrance: Option<String>,
}

impl Outcome {
    pub(super) fn of(plan: &Plan, done: Done) -> Self {
        let (rows, figures) = plan.in_words(done.count, done.topics);
        let (idle, why_missed) = excuses(plan);
        let passed_over = why_missed.map_or(0, |_| plan.counted.count.saturating_sub(done.count));
        let missed = passed_over + plan.unknown.len() as u64;
        let has_acted = done.count > 0 || done.ended_search;
        let is_pause = plan.action == Action::Pause;
        let hindrance = done.hindrance.filter(|_| has_acted || is_pause);

        let mut sentences = vec![match has_acted {
            true if done.count == 0 => "Cancelled, before it had queued anything more.".into(),
            true => plan.action.words(&plan.filter)[1].replace("{}", &rows),
            false => idle.to_owned(),
        }];
        if let Some(why) = why_missed.filter(|_| passed_over > 0) {
            let topics = match &plan.work {
                Work::Events(holds) => (holds.topics.len() as u64).saturating_sub(done.topics),
                _ => 0,
            };
            let rows = plan.in_words(passed_over, topics).0;
            sentences.push(format!("Missed {rows} that {why}."));
        }
        sentences.extend(plan.unknown_ids().as_deref().map(sentence));
        let waits = |why| format!("That has not taken effect yet, since {why}.");
        sentences.extend(hindrance.as_ref().map(waits));
        Self {
            state: match (has_acted, missed, &hindrance) {
                (false, _, None) => OutcomeState::NothingDone,
                (_, 1.., _) => OutcomeState::PartlyDone,
                (_, 0, Some(_)) => OutcomeState::Waiting,
                (true, 0, None) => OutcomeState::Done,
            },
            message: sentences.join(" "),
            count: done.count,
            missed,
            rerun: None,
            figures,
            changed: matches!(plan.work, Work::Pause).then_some(has_acted),
            settled: is_pause.then_some(hindrance.is_none()),
        }
    }

    /// A rerun has an outcome of its own, which goes on changing.
    pub(super) fn of_rerun(plan: &Plan, rerun: Rerun) -> Self {
        let begun = match rerun.resumed {
            true => "The same rerun was begun before, so nothing runs twice.",
            false => plan.action.words(&plan.filter)[1],
        };
        Self {
            state: rerun.state,
            message: format!("{begun} {}", rerun.message),
            rerun: Some(rerun),
            ..Self::of(plan, Done::default())
        }
    }
}

/// What to say if nothing was changed, and why a counted row may be left alone.
fn excuses(plan: &Plan) -> (&'static str, Option<&'static str>) {
    let why_missed = match plan.work {
        Work::Pause if plan.action == Action::Pause => return ("Already paused.", None),
        Work::Pause => return ("Not paused.", None),
        Work::CancelRerun(_) | Work::Rerun(_) => {
            return (
                "Nothing was cancelled, since no message was waiting to run.",
                None,
            );
        }
        Work::Events(_) | Work::Messages(_) => {
            "had been retried or discarded since the count, or had failed anew"
        }
        Work::Timers(_) => {
            "had fired or been replaced or cancelled since the count, or that an open transaction had locked"
        }
        Work::Gaps(_) => "had grown since the count, or had been dealt with",
        Work::Replay(_) => "had expired since the count",
    };
    ("Nothing was changed.", Some(why_missed))
}
