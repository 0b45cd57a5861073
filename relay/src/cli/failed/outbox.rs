//! Events and topics that the relay holds.

use anyhow::Result;
use oncebox_admin::{Admin, EventDetails, FailedEvent};
use serde_json::json;
use uuid::Uuid;

use super::action::{Action, List};
use crate::cli::output::{
    cell, count, print, print_contents, print_field, print_json, print_outcome, printable,
    progress, table, timestamp, whole,
};

pub(super) async fn run(action: Action, json: bool, admin: &Admin) -> Result<()> {
    let failed = admin.failed_events();
    let (ended, text) = match action {
        Action::List(list) if list.by_cause => {
            list.print_causes(failed.by_cause(list.filter()).await?, json)?;
            return if json {
                Ok(())
            } else {
                point_to_consumers(admin).await
            };
        }
        Action::List(list) => {
            let events = list.items(failed.list(list.filter()).await?);
            if json {
                return print_json(&events);
            }
            print_list(events, &list)?;
            return point_to_consumers(admin).await;
        }
        Action::Show { id } => {
            let id = parse_id(&id)?;
            let event = failed.show(id).await?;
            return if json {
                print_json(&event)
            } else {
                print_details(id, event)
            };
        }
        Action::Retry { target, .. } if target.dry_run => {
            let chosen = failed.choose(target.choice(parse_id)?).await?;
            return print_dry_run("retry", chosen.count(), chosen.held_topics(), json);
        }
        Action::Discard { target, .. } if target.dry_run => {
            let chosen = failed.choose(target.choice(parse_id)?).await?;
            return print_dry_run("discard", chosen.count_to_discard(), 0, json);
        }
        Action::Retry { target, .. } => {
            let chosen = failed.choose(target.choice(parse_id)?).await?;
            let ended = failed.retry(&chosen, progress("Retrying")).await?;
            let what = match (ended.events, ended.topics) {
                (0, 1) => "the topic".to_owned(),
                (events, topics) => events_and_topics(events, topics),
            };
            (ended, format!("The relay will try {what} again."))
        }
        Action::Discard { target, reason } => {
            let chosen = failed.choose(target.choice(parse_id)?).await?;
            let (reason, progress) = (reason.unwrap_or_default(), progress("Discarding"));
            let ended = failed.discard(&chosen, &reason, progress).await?;
            let events = count(ended.events, "event");
            let see = admin.schema().command("failed list --discarded");
            (
                ended,
                format!("Discarded {events}. `{see}` shows the copies."),
            )
        }
    };
    print_outcome(json, &ended, text)
}

fn print_dry_run(action: &str, events: u64, topics: u64, json: bool) -> Result<()> {
    let text = format!("Would {action} {}.", events_and_topics(events, topics));
    print_outcome(json, &json!({ "events": events, "topics": topics }), text)
}

fn events_and_topics(events: u64, topics: u64) -> String {
    match topics {
        0 => count(events, "event"),
        _ => format!("{} and {}", count(events, "event"), count(topics, "topic")),
    }
}

fn print_list(events: Vec<FailedEvent>, list: &List) -> Result<()> {
    match (events.is_empty(), list.discarded) {
        (true, true) => list.print_empty("No event has been discarded."),
        (true, false) => list.print_empty("The relay holds nothing."),
        (false, _) => {
            let header = ["ID", "TOPIC", "KEY", "SINCE", list.last_column()];
            print(table(header, events.into_iter().map(cells)))
        }
    }
}

fn cells(event: FailedEvent) -> [String; 5] {
    let (id, key) = match event.id {
        Some(id) => (id.to_string(), cell(event.key.as_deref())),
        None => ("(whole topic)".into(), "(all)".into()),
    };
    let why = event.reason.unwrap_or(event.error);
    [id, event.topic, key, timestamp(event.since), why]
}

async fn point_to_consumers(admin: &Admin) -> Result<()> {
    // Only a hint, and a relay's role may not read the inbox.
    for consumer in admin.consumers_with_failures().await.unwrap_or_default() {
        let arguments = format!("failed list --consumer {}", printable(consumer));
        let command = admin.schema().command(&arguments);
        print(format_args!(
            "A consumer has set messages aside: see `{command}`."
        ))?;
    }
    Ok(())
}

fn print_details(id: Uuid, details: EventDetails) -> Result<()> {
    let (event, contents) = (details.summary, details.contents);
    let (state, since) = (event.state.as_str(), timestamp(event.since));
    print_field("id", &id.to_string())?;
    print_field("state", &format!("{state} since {since}"))?;
    print_field("error", &event.error)?;
    if let Some(reason) = &event.reason {
        print_field("reason", reason)?;
    }
    print_field("staged", &timestamp(details.staged_at))?;
    print_field("topic", &event.topic)?;
    print_field("key", &whole(event.key.as_deref()))?;
    print_contents(details.partition, &contents)
}

fn parse_id(text: &str) -> Result<Uuid> {
    let advice = "an event's id is a UUID, and a consumer's message needs --consumer";
    text.trim().parse().map_err(|_| {
        crate::Error::settings(format!("{text:?} is not an event's id: {advice}")).into()
    })
}
