//! Pausing and resuming the relay or a consumer.

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    plan::{Outcome, Plan},
    requests::PauseRequest,
};
use crate::{admin::Admin, console::problem::Result};

/// The outcome of resuming.
#[derive(Serialize, ToSchema)]
pub(crate) struct Resumed {
    /// False if it was not paused.
    changed: bool,
}

pub(super) async fn pause(request: PauseRequest, admin: &Admin) -> Result<Plan> {
    let (what, consumer) = (subject(&request, admin).await?, request.consumer);
    let (note, unsettled) = match consumer {
        None => (
            "Events and timers wait in Postgres until you resume, also across restarts.",
            "Paused, with a batch that may or may not be in Kafka. A running relay will find out which.",
        ),
        Some(_) => (
            "Its messages wait in Kafka until you resume, also across restarts.",
            "Paused, but not every partition's owner has confirmed it. An instance that lacks the \
             grants does not pause.",
        ),
    };
    let plan = Plan::new(format!("Pause {what}"), async move |run| {
        let paused = match &consumer {
            None => run.admin.pause().await?,
            Some(consumer) => run.admin.pause_consumer(consumer).await?,
        };
        let sentence = match (paused.settled, paused.changed) {
            (true, true) => "Paused.",
            (true, false) => "It was paused already.",
            (false, _) => unsettled,
        };
        Ok(Outcome::new(sentence, paused))
    });
    Ok(plan.note(note))
}

pub(super) async fn resume(request: PauseRequest, admin: &Admin) -> Result<Plan> {
    let what = subject(&request, admin).await?;
    let plan = Plan::new(format!("Resume {what}"), async move |run| {
        let changed = match &request.consumer {
            None => run.admin.resume().await?,
            Some(consumer) => run.admin.resume_consumer(consumer).await?,
        };
        let sentence = if changed {
            "Resumed."
        } else {
            "It was not paused."
        };
        Ok(Outcome::new(sentence, Resumed { changed }))
    });
    Ok(plan.note("It goes on where it stopped, in order."))
}

async fn subject(request: &PauseRequest, admin: &Admin) -> Result<String> {
    let Some(consumer) = &request.consumer else {
        return Ok("publishing".to_owned());
    };
    admin.check_consumer(consumer).await?;
    Ok(consumer.clone())
}
