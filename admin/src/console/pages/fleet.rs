//! A fleet's outboxes, with the worst first.

use std::time::SystemTime;

use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::{
    layout::{FLEET, Screen},
    parts::{ago, badge, empty, field, maybe, prose, table, value},
};
use crate::{
    console::{
        survey::{FleetStatus, OutboxStatus},
        visitor::Visitor,
    },
    words::{number, sentence, shortened},
};

const ROWS: usize = 200;

pub(crate) fn show(
    visitor: &Visitor,
    last: Option<(SystemTime, &FleetStatus)>,
    wanted: Option<String>,
) -> Response {
    let outboxes = last.iter().flat_map(|(_, fleet)| &fleet.outboxes);
    let outboxes: Vec<_> = outboxes
        .filter(|outbox| outbox.name.contains(wanted.as_deref().unwrap_or_default()))
        .collect();
    let body = html! {
        div.title { h1 { "Outboxes" } }
        @if let Some((at, fleet)) = last {
            p { (fleet.summary()) " " span.muted { "Looked at " (ago(at)) "." } }
            form.card.search role="search" { (field("name", "Name contains", &wanted, "")) button { "Find" } }
            @if outboxes.is_empty() {
                (empty("No such outbox.", html! { "The list comes from the file that " code { "--outboxes" } " names." }))
            } @else {
                (table(["Outbox", "State", "#Pending", "Leader", "Problem"], outboxes.iter().take(ROWS).map(|outbox| row(outbox))))
            }
            @if outboxes.len() > ROWS { p.muted { "These are the first " (ROWS) " of " (number(outboxes.len())) ". Find another by its name." } }
        } @else {
            (empty("Looking at each outbox.", html! { "This page fills in by itself." }))
        }
    };
    Screen::new(FLEET, "Outboxes")
        .live(true)
        .render(Some(visitor), body)
        .into_response()
}

fn row(outbox: &OutboxStatus) -> Markup {
    html! {
        tr {
            td data-label="Outbox" { a href={ "outbox/" (outbox.name) "/overview" } { (value(Some(&outbox.name))) } }
            td data-label="State" { (badge(outbox.tone, outbox.state)) }
            td.number data-label="Pending" { (maybe(outbox.pending().map(number))) }
            td data-label="Leader" { (value(outbox.leader())) }
            td.text data-label="Problem" { span { @match &outbox.problem {
                Some(problem) => (prose(&sentence(&shortened(problem, 400)))),
                None => (maybe(None)),
            } } }
        }
    }
}
