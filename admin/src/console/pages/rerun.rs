//! Choosing messages to run again, and watching the rerun.

use axum::response::Response;
use maud::html;

use super::{
    layout::Screen,
    parts::{badge, button, bytes_field, checkbox, field, notice, prose, value, when},
};
use crate::{
    console::{
        actions::requests::RerunForm,
        app::Visit,
        concerns::Tone,
        link::Link,
        params::{Query, bytes},
        problem::Result,
        queries::RerunQuery,
    },
    text::printable,
    words::{count, number},
};

pub(super) async fn form(visit: Visit, Query(given): Query<RerunForm>) -> Result<Response> {
    let (admin, name) = (&visit.app.admin, &given.consumer);
    admin.check_consumer(name).await?;
    let key = bytes("key", &given.key, &given.key_hex)?;
    let id = bytes("id", &given.id, &given.id_hex)?;
    let body = html! {
        form.card.narrow method="post" action=(Link::count("reprocess").with("consumer", name)) {
            h1 { "Reprocess in " (printable(name)) }
            p.muted { "The running consumer handles each selected message once more, in its key's order. Give a key, an id or a time. You see the count before anything runs." }
            @if !admin.knows_kafka() {
                (notice(Tone::Warning, html! {
                    "This console has no Kafka, so it cannot count them. Start it with " code { "--brokers" } ", or run "
                    code { (admin.schema().command("reprocess")) } "."
                }))
            }
            div.fields {
                (field("topic", "Topic", &given.topic, "all that it reads"))
                (bytes_field("key", "Key", key.as_deref()))
                (bytes_field("id", "Message id", id.as_deref()))
                (field("since", "Since", &given.since, "2h, or a time"))
                (field("until", "Until", &given.until, "10m, or a time"))
            }
            (checkbox("all", "Every message that Kafka still has", given.all))
            (checkbox("new_event_ids", "New event ids, so that other consumers get a correction", given.new_event_ids))
            (checkbox("new_ids", "New idempotency keys and event ids, so that providers act again", given.new_ids))
            (checkbox("repeat_effects", "Repeat the effects of an at-most-once consumer", given.repeat_effects))
            div.buttons {
                button.primary disabled[!visit.visitor.acts] { "Count" }
                a.button href=(Link::consumer(name)) { "Back" }
            }
        }
    };
    Ok(Screen::new("consumers", "Reprocess").show(&visit, body))
}

pub(super) async fn rerun(
    visit: Visit,
    Query(RerunQuery { consumer, id }): Query<RerunQuery>,
) -> Result<Response> {
    let rerun = visit.app.admin.reruns(&consumer).status(id).await?;
    let (tone, state) = match (rerun.cancelled, rerun.is_finished(), &rerun.problem) {
        (true, ..) => (Tone::Plain, "cancelled"),
        (_, true, _) => (Tone::Good, "finished"),
        (_, _, Some(_)) => (Tone::Warning, "waiting"),
        _ => (Tone::Plain, "running"),
    };
    let cancel = Link::count("cancel-rerun")
        .with("consumer", &consumer)
        .with("id", id);
    let body = html! {
        div.title {
            h1 { "Rerun" }
            (badge(tone, state))
            div.buttons { @if !rerun.is_finished() { (button(&visit, cancel, "Cancel")) } }
        }
        @if let Some(problem) = &rerun.problem { (notice(Tone::Warning, prose(&format!("It waits, since {problem}. It then goes on by itself.")))) }
        dl.card.facts {
            dt { "Consumer" } dd { a href=(Link::consumer(&consumer)) { (value(Some(&consumer))) } }
            dt { "Asked for" } dd { (when(rerun.requested_at)) }
            dt { "Searched" }
            dd { @if rerun.searched { "All of it" } @else { progress value=(rerun.progress.done) max=(rerun.progress.total.max(1)) {} } }
            dt { "Found" } dd { (count(rerun.counts.messages, "message")) }
            dt { "Still to run" } dd { (number(rerun.queued)) }
            @if rerun.failed + rerun.held > 0 {
                dt { "Failed" }
                dd { a href=(Link::failures(Some(&consumer))) { (number(rerun.failed)) ", and " (number(rerun.held)) " behind a failed message" } }
            }
        }
        ul.card.notes { @for note in rerun.counts.notes(rerun.new_ids, rerun.new_event_ids) { li { (prose(&note)) } } }
    };
    Ok(Screen::new("consumers", "Rerun")
        .live(!rerun.is_finished())
        .show(&visit, body))
}
