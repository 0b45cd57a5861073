//! Having a consumer handle messages once more, and cancelling that.

use oncebox_core::IfSome;

use super::{
    failures::MessageCount,
    plan::{Meter, Outcome, Plan},
    requests::{CancelRerunRequest, RerunForm},
};
use crate::{
    console::{
        link::Link,
        params::{bytes, time},
        problem::Result,
        searches::Searches,
    },
    reruns::request::RerunRequest,
    words::count,
};

/// Reads Kafka to count the messages.
pub(super) async fn counted(given: RerunForm, searches: &Searches, meter: &Meter) -> Result<Plan> {
    let request = request(&given)?;
    let (consumer, asked, progress) = (given.consumer.clone(), request.clone(), meter.callback());
    let forecast = searches
        .run_forecast(async move |admin| admin.reruns(&consumer).forecast(&asked, progress).await);
    let forecast = forecast.await?;
    let at_most = if forecast.exact { "" } else { "at most " };
    let what = format!(
        "Reprocess {at_most}{}",
        count(forecast.counts.messages, "message")
    );
    let mut plan = plan(what, given.consumer, request.as_counted(&forecast));
    plan.count.notes = forecast.notes(given.new_ids, given.new_event_ids);
    Ok(plan.counted(forecast.counts.messages, forecast))
}

/// As the command does it, with no need for Kafka.
pub(super) fn uncounted(given: RerunForm) -> Result<Plan> {
    let request = request(&given)?;
    Ok(plan("Reprocess".to_owned(), given.consumer, request))
}

fn plan(what: String, consumer: String, request: RerunRequest) -> Plan {
    Plan::new(what, async move |run| {
        let reruns = run.admin.reruns(&consumer);
        let rerun = reruns.begin(&request).await?;
        reruns.acknowledge(rerun.id).await?;
        let sentence = match rerun.resumed {
            true => "The same rerun has been begun already, so nothing runs twice.",
            false => "The consumer has been asked, and runs them by itself.",
        };
        let next = Some(
            Link::to("rerun")
                .with("consumer", &consumer)
                .with("id", rerun.id),
        );
        Ok(Outcome {
            next,
            ..Outcome::new(sentence, rerun)
        })
    })
}

pub(super) fn cancel(request: CancelRerunRequest) -> Plan {
    let plan = Plan::new("Cancel the rerun".to_owned(), async move |run| {
        let messages = run
            .admin
            .reruns(&request.consumer)
            .cancel(request.id)
            .await?;
        let sentence = format!(
            "Cancelled, and took back {}.",
            count(messages, "queued message")
        );
        Ok(Outcome::new(sentence, MessageCount { messages }))
    });
    plan.note("The messages that have run already, or are running, stay so.")
}

fn request(given: &RerunForm) -> Result<RerunRequest> {
    let key = bytes("key", &given.key, &given.key_hex)?;
    let id = bytes("id", &given.id, &given.id_hex)?;
    Ok(RerunRequest::default()
        .all(given.all)
        .new_ids(given.new_ids)
        .new_event_ids(given.new_event_ids)
        .repeat_effects(given.repeat_effects)
        .if_some(given.topic.as_ref(), RerunRequest::topic)
        .if_some(key, RerunRequest::key)
        .if_some(id, RerunRequest::id)
        .if_some(time("since", &given.since)?, RerunRequest::since)
        .if_some(time("until", &given.until)?, RerunRequest::until))
}
