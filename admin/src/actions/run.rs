//! Runs an action on what was counted, and records it.

use std::{collections::BTreeSet, time::Duration};

use oncebox_inbox::store::{history::Entry, set_aside::failed::Decision};
use serde_json::json;

use super::{
    action::Action,
    outcome::{Done, Outcome},
    plan::{Plan, Work},
    state::OutcomeState,
    steps::Steps,
};
use crate::{
    consumers::hindrance,
    database::Database,
    error::{Error, ErrorKind, Result},
    failed::{events, messages},
    gaps, pause,
    pool::Pool,
    progress::Progress,
    replay, reruns,
    status::RelayStatus,
    timers,
};

/// Postgres may be what has failed, and the operator waits to hear of it.
const LAST_WORD_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn run(
    pool: &Pool,
    plan: &Plan,
    report: &mut (dyn FnMut(Progress) + Send),
) -> Result<Outcome> {
    let reason = plan.action.reason(pool.author.reason.as_deref())?;
    let untouched = |error| failure(error, "Nothing was changed.");
    let database = &*pool.get().await.map_err(untouched)?;
    if plan.is_empty() {
        return Err(plan.nothing_matches(database));
    }
    if let Work::Rerun(request) = &plan.work {
        // Its statement makes its own entry in the history.
        let unknown =
            "The consumer may have been asked, and the same request then resumes that rerun.";
        return match request.begin(database).await {
            Ok(rerun) => Ok(Outcome::of_rerun(plan, rerun)),
            Err(error) if error.kind() == ErrorKind::Postgres => Err(failure(error, unknown)),
            Err(refusal) => Err(refusal),
        };
    }

    let entry = Entry::new(plan.action.command(), plan.selection());
    let entry = entry.of(plan.filter.consumer.as_deref());
    let entry = entry.counted(json!(plan.counted)).begin(database).await;
    let mut steps = Steps {
        entry: entry.map_err(untouched)?,
        report,
        progress: Progress {
            done: 0,
            total: plan.counted.count,
        },
        changed: 0,
        is_in_doubt: false,
    };
    (steps.report)(steps.progress);
    let (decision, mut done) = (
        reason.map_or(Decision::Retry, Decision::Discard),
        Done::default(),
    );
    let changed = change(database, plan, decision, &mut steps, &mut done).await;
    done.count = steps.changed;
    let so_far = plan.in_words(done.count, done.topics).0;
    let has_acted = done.count > 0 || done.ended_search;
    let ended = async {
        changed?;
        done.hindrance = done.hindrance.take().or(hindered(database, plan).await);
        let outcome = Outcome::of(plan, done);
        let said = (outcome.state.as_str(), &*outcome.message);
        steps.entry.end(outcome.count, true, Some(said)).await?;
        Ok(outcome)
    };
    let error = match ended.await {
        Ok(outcome) => return Ok(outcome),
        Err(error) => error,
    };

    let before = plan.action.words(&plan.filter)[1].replace("{}", &so_far);
    let doubt = "may or may not have been done: look again to see what is left.";
    let error = match (has_acted, steps.is_in_doubt) {
        (false, false) => untouched(error),
        (false, true) => failure(error, &format!("Its first step {doubt}")),
        (true, false) => failure(error, &format!("It had come this far: {before}")),
        (true, true) => failure(
            error,
            &format!("It had come this far: {before} Its last step {doubt}"),
        ),
    };
    let message = error.to_string();
    let said = (OutcomeState::Failed.as_str(), &*message);
    let last_word = steps.entry.end(steps.changed, false, Some(said));
    drop(tokio::time::timeout(LAST_WORD_TIMEOUT, last_word).await);
    Err(error)
}

/// Adds what the failure has left done.
fn failure(error: Error, left: &str) -> Error {
    let cause = error.to_string();
    Error::new(
        error.kind(),
        format!("{}. {left}", cause.trim_end_matches('.')),
    )
}

/// `decision` has the reason of an action that needs one.
async fn change(
    database: &Database,
    plan: &Plan,
    decision: Decision<'_>,
    steps: &mut Steps<'_>,
    done: &mut Done,
) -> Result<()> {
    let (action, consumer) = (plan.action, plan.filter.consumer.as_deref());
    match &plan.work {
        Work::Pause => {
            let set = pause::set(database, consumer, action == Action::Pause);
            steps.take(1, set).await?;
            if action == Action::Pause {
                done.hindrance = pause::await_effect(database, consumer).await?;
            }
            Ok(())
        }
        Work::Events(holds) => {
            events::change(database, holds, decision, steps, &mut done.topics).await
        }
        Work::Messages(marks) => {
            let consumer = consumer.unwrap_or_default();
            messages::change(database, consumer, marks, decision, steps).await
        }
        Work::Timers(marks) => timers::change::change(database, marks, action, steps).await,
        Work::Gaps(gaps) => gaps::change::change(database, gaps, decision, steps).await,
        Work::CancelRerun(id) => {
            reruns::cancel::change(database, *id, steps, &mut done.ended_search).await
        }
        Work::Replay(last) => replay::change(database, &plan.filter, *last, steps).await,
        Work::Rerun(_) => Ok(()),
    }
}

/// Why the relay or the consumer that has to go on from here is not doing so.
async fn hindered(database: &Database, plan: &Plan) -> Option<String> {
    use Action::*;

    let look = async {
        match (plan.action, &plan.work, &plan.filter.consumer) {
            (Resume | Retry | FireTimers | Replay, _, None) => {
                Ok(RelayStatus::read(database).await?.hindrance())
            }
            (Resume | Retry, _, Some(name)) => hindrance::of_work(database, name, &[]).await,
            // A partition that is stopped at a gap is a stall itself.
            (RetryGaps | SkipGaps, Work::Gaps(gaps), _) => {
                for name in BTreeSet::from_iter(gaps.iter().map(|gap| &*gap.consumer)) {
                    if let Err(why) = hindrance::at_work(database, name).await? {
                        return Ok(Some(why));
                    }
                }
                Ok(None)
            }
            _ => Ok(None),
        }
    };
    let unknown = |error: Error| Some(format!("nobody could be seen to go on with it: {error}"));
    look.await.unwrap_or_else(unknown)
}
