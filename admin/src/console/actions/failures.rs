//! Retrying and discarding events and messages.

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    plan::{Outcome, Plan},
    requests::{FailureId, FailuresRequest},
};
use crate::{
    admin::Admin,
    console::{
        problem::{Problem, Result},
        queries::{FailuresQuery, event_id, message_number},
    },
    failed::{chosen::Choice, events::EndedHolds},
    words::count,
};

const RETRY_NOTE: &str =
    "The rest of each key follows in order. If the cause is still there, they fail again.";
const DISCARD_NOTE: &str =
    "A copy of each is kept, but it cannot be retried. The rest of each key goes on without it.";

/// How many of a consumer's messages an action took.
#[derive(Serialize, ToSchema)]
pub(crate) struct MessageCount {
    pub(super) messages: u64,
}

pub(super) async fn plan(request: FailuresRequest, discards: bool, admin: &Admin) -> Result<Plan> {
    let plan = match request.consumer.clone() {
        Some(consumer) => {
            messages(choice(request, message_number)?, consumer, discards, admin).await?
        }
        None => events(choice(request, event_id)?, discards, admin).await?,
    };
    Ok(plan.note(if discards { DISCARD_NOTE } else { RETRY_NOTE }))
}

async fn messages(
    choice: Choice<i64>,
    consumer: String,
    discards: bool,
    admin: &Admin,
) -> Result<Plan> {
    admin.check_consumer(&consumer).await?;
    let chosen = admin.failed_messages(&consumer).choose(choice).await?;
    let messages = chosen.count();
    let what = format!("{} {}", verb(discards), count(messages, "message"));
    let plan = Plan::new(what, async move |run| {
        let (failed, progress) = (run.admin.failed_messages(&consumer), run.meter.callback());
        let messages = match discards {
            true => failed.discard(&chosen, &run.reason, progress).await?,
            false => failed.retry(&chosen, progress).await?,
        };
        let sentence = match discards {
            true => format!("Discarded {}.", count(messages, "message")),
            false => format!(
                "The running consumer will try {} again.",
                count(messages, "message")
            ),
        };
        Ok(Outcome::new(sentence, MessageCount { messages }))
    });
    Ok(plan.counted(messages, MessageCount { messages }))
}

async fn events(choice: Choice<uuid::Uuid>, discards: bool, admin: &Admin) -> Result<Plan> {
    let chosen = admin.failed_events().choose(choice).await?;
    let counted = match discards {
        true => EndedHolds {
            events: chosen.count_to_discard(),
            topics: 0,
        },
        false => EndedHolds {
            events: chosen.count(),
            topics: chosen.held_topics(),
        },
    };
    let what = format!("{} {}", verb(discards), events_and_topics(counted));
    let plan = Plan::new(what, async move |run| {
        let (failed, progress) = (run.admin.failed_events(), run.meter.callback());
        let ended = match discards {
            true => failed.discard(&chosen, &run.reason, progress).await?,
            false => failed.retry(&chosen, progress).await?,
        };
        let sentence = match discards {
            true => format!("Discarded {}.", count(ended.events, "event")),
            false => format!("The relay will try {} again.", events_and_topics(ended)),
        };
        Ok(Outcome::new(sentence, ended))
    });
    Ok(plan.counted(counted.events + counted.topics, counted))
}

fn choice<Id>(request: FailuresRequest, parse: fn(&str) -> Result<Id>) -> Result<Choice<Id>> {
    let (ids, all) = (request.ids, request.all);
    if request.error.as_deref() == Some("") {
        return Err(Problem::invalid(
            "every error contains the empty text: give some, or ask for all",
        ));
    }
    let query = FailuresQuery {
        topic: request.topic,
        key: request.key,
        key_hex: request.key_hex,
        error: request.error,
        since: request.since,
        until: request.until,
        ..FailuresQuery::default()
    };
    let id = |id: &FailureId| match id {
        FailureId::Number(number) => parse(&number.to_string()),
        FailureId::Text(text) => parse(text),
    };
    match (!ids.is_empty(), query.has_conditions(), all) {
        (true, false, false) => Ok(Choice::Ids(ids.iter().map(id).collect::<Result<_>>()?)),
        (false, true, false) | (false, false, true) => Ok(Choice::Matching(query.filter(1)?)),
        (false, false, false) => Err(Problem::invalid(
            "nothing is selected: choose some failures, or all that match",
        )),
        _ => Err(Problem::invalid("give only one of ids, conditions and all")),
    }
}

fn verb(discards: bool) -> &'static str {
    if discards { "Discard" } else { "Retry" }
}

fn events_and_topics(EndedHolds { events, topics }: EndedHolds) -> String {
    match (events, topics) {
        (_, 0) => count(events, "event"),
        (0, _) => count(topics, "topic"),
        _ => format!("{} and {}", count(events, "event"), count(topics, "topic")),
    }
}
