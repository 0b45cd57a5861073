//! One held event or set-aside message, in full.

use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    contents::{self, Format},
    layout::Screen,
    parts::{ago, badge, button, empty, head, long_value, notice, trace_link, value},
};
use crate::{
    console::{app::Visit, concerns::Tone, link::Link, params::Query, problem::Result},
    failed::{behind::Behind, failure::FailureState},
    words::{number, sentence},
};

#[derive(Deserialize)]
pub(super) struct Params {
    consumer: Option<String>,
    id: String,
    payload: Option<Format>,
}

pub(super) async fn show(visit: Visit, Query(params): Query<Params>) -> Result<Response> {
    visit.visitor.check_payloads(params.payload.is_some())?;
    let (admin, consumer) = (&visit.app.admin, params.consumer.as_deref());
    let details = admin.failure(consumer, &params.id).await?;
    let waiting = admin.behind(consumer, &params.id).await?;
    let (failure, is_open) = (&details.summary, details.summary.reason.is_none());
    let (title, own_id) = match &failure.message {
        Some(message) => ("Failed message", message.message_id.as_bytes()),
        None => ("Refused event", params.id.as_bytes()),
    };
    let trace = trace_link(
        Some(&failure.topic),
        failure.key.as_deref(),
        Some(own_id),
        failure.since,
    );
    let here = visit.here.clone().with_some("payload", None::<&str>);
    let action = |name| {
        Link::count(name)
            .with_some("consumer", consumer)
            .with("ids", &params.id)
    };
    let body = html! {
        p.back { a href=(here.back()) { "← Back to the " (here.back().page) } }
        div.title {
            h1 { (title) }
            (badge(if is_open { Tone::Bad } else { Tone::Plain }, failure.state.as_str()))
            div.buttons {
                a.button href=(trace) { "Trace" }
                @if is_open { (button(&visit, action("retry"), "Retry")) (button(&visit, action("discard"), "Discard")) }
            }
        }
        @if failure.state == FailureState::InDoubt {
            (notice(Tone::Warning, html! { "Its effect was begun, and may or may not have happened. Find out before you retry it." }))
        }
        pre.card.error { (contents::lines(failure.error.as_bytes())) }
        dl.card.facts {
            @if let Some(name) = consumer { dt { "Consumer" } dd { a href=(Link::consumer(name)) { (value(Some(name))) } } }
            @for (name, fact) in details.facts() { dt { (sentence(name).trim_end_matches('.')) } dd { (long_value(Some(fact), 2000)) } }
        }
        (contents::section(&visit, &details.contents, params.payload, &here))
        @if is_open { (behind(&waiting, &failure.topic)) }
    };
    Ok(Screen::new("failures", title).show(&visit, body))
}

fn behind(behind: &Behind, topic: &str) -> Markup {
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
                        td data-label="Id" { a href=(trace_link(Some(topic), None, waiting.id.as_deref(), waiting.since)) { (value(waiting.id.as_ref())) } }
                        td.short data-label="Since" { (ago(waiting.since)) }
                    } } }
                }
            }
        }
    }
}
