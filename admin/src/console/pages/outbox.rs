//! The leader, the backlog, and what the relay holds.

use axum::response::Response;
use maud::{Markup, html};

use super::{
    judgement::{notices, pause_control, relay_badges},
    layout::Screen,
    parts::{ago, badge, button, empty, maybe, prose, table, value},
    pipeline::backlog,
};
use crate::{
    console::{
        app::Visit,
        concerns::{Subject, Tone},
        link::Link,
        problem::Result,
    },
    failed::failure::Failure,
    status::{PendingTopic, Status},
    text::age,
    words::{count, number, sentence},
};

const TOPICS_SHOWN: usize = 100;

pub(super) async fn show(visit: Visit) -> Result<Response> {
    let (screen, view) = Screen::new("outbox", "Outbox").sampled(&visit).await;
    let sample = view.last()?;
    let (status, held) = (&sample.status, &sample.held);
    let own = (status.problems.iter())
        .filter(|one| matches!(one.subject, Subject::Relay | Subject::Outbox));
    let body = html! {
        div.title { h1 { "Outbox" } (relay_badges(status)) div.buttons { (pause_control(&visit, status, None)) } }
        (notices(own))
        (facts(status))
        section {
            h2 { "Held" }
            @if held.items.is_empty() {
                (empty("Nothing is held.", html! { "An event that Kafka refuses appears here, and holds up only its own key." }))
            } @else {
                (table(["Holds up", "Topic", "Cause and advice", "Since", "-Actions"], held.items.iter().map(|event| held_row(&visit, event))))
                p.muted { @if held.more { "These are the first. " } a href=(Link::failures(None)) { "Search them, or act on many at once" } }
            }
        }
        section {
            h2 { "Backlog by topic" }
            @if status.pending.is_empty() {
                (empty("The outbox is empty.", html! { "To see what became of an event, " a href="trace" { "trace it" } "." }))
            } @else {
                (table(["Topic", "#Pending", "#Oldest", "State"], status.pending.iter().take(TOPICS_SHOWN).map(topic_row)))
                @if status.pending.len() > TOPICS_SHOWN { p.muted { "These are the largest of " (count(status.pending.len(), "topic")) "." } }
            }
        }
    };
    Ok(screen.show(&visit, body))
}

fn facts(status: &Status) -> Markup {
    html! {
        dl.card.facts {
            dt { "Leader" }
            dd { (value(status.relay.leader.as_ref())) }
            dt { "Pending events" }
            dd { (backlog(status)) }
            dt { "Oldest transaction" }
            dd { @match &status.oldest_transaction {
                Some(open) => { (open.seconds.map_or("Of an age that this role may not see".to_owned(), age)) " " span.muted { (value(Some(&open.who))) } },
                None => "None is open",
            } }
        }
    }
}

fn held_row(visit: &Visit, event: &Failure) -> Markup {
    let action = |name| match event.id {
        Some(id) => Link::count(name).with("ids", id),
        None => Link::count(name).with("topic", &event.topic),
    };
    html! {
        tr {
            td.whole data-label="Holds up" { @match event.id {
                Some(id) => a href=(Link::to("failure").with("id", id).with("from", &visit.here)) {
                    @if event.key.is_some() { "key " (value(event.key.as_ref())) } @else { "only itself" }
                },
                None => "the whole topic",
            } }
            td data-label="Topic" { (value(Some(&event.topic))) }
            td.text data-label="Cause" { span { (prose(&sentence(&event.error))) } }
            td.short data-label="Since" { (ago(event.since)) }
            td.actions { (button(visit, action("retry"), "Retry")) (button(visit, action("discard"), "Discard")) }
        }
    }
}

fn topic_row(topic: &PendingTopic) -> Markup {
    html! {
        tr {
            td data-label="Topic" { (value(Some(&topic.topic))) }
            td.number data-label="Pending" { @if topic.estimated { "~" } (number(topic.events)) }
            td.number data-label="Oldest" { (maybe(topic.oldest_seconds.map(age))) }
            td data-label="State" { @if topic.held.is_some() { (badge(Tone::Bad, "held")) } @else { (badge(Tone::Plain, "pending")) } }
        }
    }
}
