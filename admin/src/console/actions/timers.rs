//! Cancelling and firing timers.

use super::{
    plan::{Outcome, Plan},
    requests::{TimersRequest, selection},
};
use crate::{admin::Admin, console::problem::Result, words::count};

pub(super) async fn plan(request: TimersRequest, fires: bool, admin: &Admin) -> Result<Plan> {
    let chosen = admin
        .timers()
        .choose(selection(request.ids, request.topic)?)
        .await?;
    let (verb, done, note) = match fires {
        true => (
            "Fire",
            "Fired",
            "Their events are published now, in the order of their due times.",
        ),
        false => (
            "Cancel",
            "Cancelled",
            "Their events are never published, and no copy is kept.",
        ),
    };
    let plan = Plan::new(
        format!("{verb} {}", count(chosen.count(), "timer")),
        async move |run| {
            let (timers, progress) = (run.admin.timers(), run.meter.callback());
            let changed = match fires {
                true => timers.fire(&chosen, progress).await?,
                false => timers.cancel(&chosen, progress).await?,
            };
            let mut sentence = format!("{done} {}.", count(changed.timers, "timer"));
            if changed.missed > 0 {
                sentence += &format!(
                    " Missed {} that an open transaction had locked, or that had fired or been replaced.",
                    count(changed.missed, "timer")
                );
            }
            Ok(Outcome::new(sentence, changed))
        },
    );
    Ok(plan.note(note))
}
