//! One held event or set-aside message, in full.

use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    contents::{self, Format},
    layout::Screen,
    parts::{ago, badge, button, empty, head, long_value, notice, trace_link, value, when},
};
use crate::{
    console::{
        app::Visit,
        concerns::Tone,
        link::Link,
        params::Query,
        problem::Result,
        queries::{event_id, message_number},
    },
    failed::{behind::Behind, message::MessageState},
    listing::Contents,
    words::number,
};

#[derive(Deserialize)]
pub(super) struct Params {
    consumer: Option<String>,
    id: String,
    payload: Option<Format>,
}

/// What events and messages have in common.
struct Failure {
    state: &'static str,
    topic: String,
    error: String,
    /// Why it was discarded, if it was.
    reason: Option<String>,
    trace: Link,
    facts: Markup,
    contents: Contents,
    behind: Behind,
}

pub(super) async fn show(visit: Visit, Query(params): Query<Params>) -> Result<Response> {
    visit.visitor.check_payloads(params.payload.is_some())?;
    let consumer = params.consumer.as_deref();
    let (failure, title) = match consumer {
        Some(name) => (
            message(&visit, name, message_number(&params.id)?).await?,
            "Failed message",
        ),
        None => (event(&visit, event_id(&params.id)?).await?, "Refused event"),
    };
    let here = Link::to("failure")
        .with_some("consumer", consumer)
        .with("id", &params.id);
    let action = |name| {
        Link::count(name)
            .with_some("consumer", consumer)
            .with("ids", &params.id)
    };
    let body = html! {
        p.back { a href=(Link::failures(consumer)) { "← All failures" } }
        div.title {
            h1 { (title) }
            (badge(if failure.reason.is_some() { Tone::Plain } else { Tone::Bad }, failure.state))
            div.buttons {
                a.button href=(failure.trace) { "Trace" }
                @if failure.reason.is_none() { (button(&visit, action("retry"), "Retry")) (button(&visit, action("discard"), "Discard")) }
            }
        }
        @if failure.state == MessageState::InDoubt.as_str() {
            (notice(Tone::Warning, html! { "Its effect was begun, and may or may not have happened. Find out before you retry it." }))
        }
        pre.card.error { (contents::lines(failure.error.as_bytes())) }
        dl.card.facts {
            (failure.facts)
            @if let Some(reason) = &failure.reason { dt { "Discarded because" } dd { (long_value(Some(reason), 2000)) } }
        }
        (contents::section(&visit, &failure.contents, params.payload, &here))
        @if failure.reason.is_none() { (behind(&failure)) }
    };
    Ok(Screen::new("failures", title).show(&visit, body))
}

async fn message(visit: &Visit, consumer: &str, id: i64) -> Result<Failure> {
    let failed = visit.app.admin.failed_messages(consumer);
    let (details, behind) = (failed.show(id).await?, failed.behind(id).await?);
    let message = details.summary;
    let facts = html! {
        dt { "Consumer" } dd { a href=(Link::consumer(consumer)) { (value(Some(consumer))) } }
        dt { "From" } dd { (long_value(Some(&message.topic), 300)) ", partition " (message.partition) ", offset " (message.offset) }
        dt { "Key" } dd { (long_value(message.key.as_ref(), 2000)) }
        dt { "Message id" } dd { (long_value(Some(message.message_id.as_bytes()), 2000)) }
        @if let Some(key) = message.idempotency_key { dt { "Idempotency key" } dd { (value(Some(key.to_string()))) } }
        dt { "Since" } dd { (when(message.since)) }
        dt { "Attempts" } dd { (message.attempts) @if message.rerun { ", in a rerun of a message that was handled before" } }
    };
    Ok(Failure {
        state: message.state.as_str(),
        trace: trace_link(
            &message.topic,
            message.key.as_deref(),
            Some(message.message_id.as_bytes()),
            message.since,
        ),
        topic: message.topic,
        error: message.error,
        reason: message.reason,
        facts,
        contents: details.contents,
        behind,
    })
}

async fn event(visit: &Visit, id: uuid::Uuid) -> Result<Failure> {
    let failed = visit.app.admin.failed_events();
    let (details, behind) = (failed.show(id).await?, failed.behind(id).await?);
    let (event, id) = (details.summary, id.to_string());
    let facts = html! {
        dt { "For" } dd { (long_value(Some(&event.topic), 300)) @if let Some(partition) = details.partition { ", partition " (partition) } }
        dt { "Key" } dd { (long_value(event.key.as_ref(), 2000)) }
        dt { "Id" } dd { (value(Some(&id))) }
        dt { "Staged" } dd { (when(details.staged_at)) }
        dt { "Since" } dd { (when(event.since)) }
    };
    Ok(Failure {
        state: event.state.as_str(),
        trace: trace_link(
            &event.topic,
            event.key.as_deref(),
            Some(id.as_bytes()),
            event.since,
        ),
        topic: event.topic,
        error: event.error,
        reason: event.reason,
        facts,
        contents: details.contents,
        behind,
    })
}

fn behind(Failure { behind, topic, .. }: &Failure) -> Markup {
    html! {
        section #behind {
            h2 { "What waits behind it" }
            @if behind.count == 0 && behind.complete {
                (empty("Nothing waits behind it.", html! { "Other keys go on as usual." }))
            } @else {
                p {
                    @if !behind.complete { "At least " }
                    (number(behind.count)) " more of its key. They follow in order once it is retried or discarded."
                }
            }
            @if !behind.first.is_empty() {
                table.card {
                    (head(["Id", "Since"]))
                    tbody { @for waiting in &behind.first { tr {
                        td data-label="Id" { a href=(trace_link(topic, None, waiting.id.as_deref(), waiting.since)) { (value(waiting.id.as_ref())) } }
                        td.short data-label="Since" { (ago(waiting.since)) }
                    } } }
                }
            }
        }
    }
}
