//! Who did what.

use axum::response::Response;
use maud::{Markup, html};

use super::{
    layout::Screen,
    outcome::{outcome_badge, targets},
    parts::{ago, badge, conditions, empty, maybe, prose, table, value},
    search::{self, search, typed},
};
use crate::{
    console::{app::Visit, concerns::Tone, link::Link, problem::Result},
    history::{CONDITIONS, HistoryEntry},
    text::printable,
    words::{number, sentence},
};

pub(super) async fn show(mut visit: Visit) -> Result<Response> {
    let admin = visit.app.admin.clone();
    let found = search(&mut visit, CONDITIONS, 100, |filter| admin.history(filter)).await?;
    let here = &visit.here;
    let top = html! {
        div.title { h1 { "History" } }
        form.card.search action="history" role="search" {
            div.grow { (typed(here, "consumer", "Consumer", "")) }
            (typed(here, "since", "Since", "2h, or a time"))
            button.primary { "Search" }
        }
    };
    let list = found.map(|(_, page)| html! {
        @if page.items.is_empty() {
            (empty("No such action is on record.", html! { "Each action appears here, whether it came from the console, the API or the command." }))
        } @else {
            (table(["When", "Who", "Action", "On", "#Count", "Reason"], page.items.iter().map(row)))
            @if page.more { p.muted {
                "These are the last " (number(page.items.len())) ". "
                @if page.items.len() < 1000 { a href=(here.clone().with("limit", 1000)) { "Show more" } } @else { "The command lists the rest." }
            } }
        }
    });
    Ok(search::show(
        &visit,
        Screen::new("history", "History"),
        top,
        list,
    ))
}

fn row(entry: &HistoryEntry) -> Markup {
    let rerun = (entry.consumer.as_ref()).filter(|_| entry.action == "reprocess");
    html! {
        tr {
            td.short data-label="When" { (ago(entry.at)) }
            td data-label="Who" { span { (maybe(entry.actor.as_ref().map(printable))) br; small { "as " (printable(&entry.role)) } } }
            td.short data-label="Action" { span {
                @match rerun {
                    Some(name) => a href=(Link::rerun(name, entry.id)) { "reprocess" },
                    None => (printable(&entry.action)),
                }
                @if let Some(state) = entry.outcome { br; (outcome_badge(state)) }
                @else if !entry.finished { br; (badge(Tone::Warning, "unfinished")) }
            } }
            td.text data-label="On" { div {
                @if let Some(name) = &entry.consumer { span.condition { span.muted { "consumer" } " " (value(Some(name))) } " " }
                (conditions(&entry.selection))
                @if let Some(message) = &entry.message { p { small { (prose(&sentence(message))) } } }
                @if let Some(counted) = entry.counted.as_ref().filter(|counted| !counted.first.is_empty()) {
                    details {
                        summary { "What was counted" @if counted.in_doubt > 0 { ", with " (number(counted.in_doubt)) " in doubt" } }
                        (targets(counted))
                    }
                }
            } }
            td.number data-label="Count" { (number(entry.count)) }
            td.text data-label="Reason" { (maybe(entry.reason.as_ref().map(printable))) }
        }
    }
}
