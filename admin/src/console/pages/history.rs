//! Who did what.

use axum::response::Response;
use maud::{Markup, html};

use super::{
    layout::Screen,
    parts::{ago, badge, conditions, empty, field, maybe, table, value},
};
use crate::{
    console::{
        app::Visit, concerns::Tone, link::Link, params::Query, problem::Result,
        queries::HistoryQuery,
    },
    history::HistoryEntry,
    text::printable,
    words::{number, shortened},
};

pub(super) async fn show(visit: Visit, Query(query): Query<HistoryQuery>) -> Result<Response> {
    visit.check_consumer(&query.consumer).await?;
    let page = visit.app.admin.history(query.filter()?).await?;
    let longer = Link::to("history")
        .with_some("consumer", query.consumer.as_ref())
        .with_some("since", query.since.as_ref());
    let body = html! {
        div.title { h1 { "History" } }
        form.card.search action="history" role="search" {
            div.grow { (field("consumer", "Consumer", &query.consumer, "")) }
            (field("since", "Since", &query.since, "2h, or a time"))
            button.primary { "Search" }
        }
        @if page.items.is_empty() {
            (empty("No such action is on record.", html! { "Each action appears here, whether it came from the console, the API or the command." }))
        } @else {
            (table(["When", "Who", "Action", "On", "#Count", "Reason"], page.items.iter().map(row)))
            @if page.more { p.muted {
                "These are the last " (number(page.items.len())) ". "
                @if page.items.len() < 1000 { a href=(longer.with("limit", 1000)) { "Show more" } } @else { "The command lists the rest." }
            } }
        }
    };
    Ok(Screen::new("history", "History").show(&visit, body))
}

fn row(entry: &HistoryEntry) -> Markup {
    let rerun = entry
        .consumer
        .as_ref()
        .filter(|_| entry.action == "reprocess");
    html! {
        tr {
            td.short data-label="When" { (ago(entry.at)) }
            td data-label="Who" { span { (maybe(entry.actor.as_ref().map(|actor| shortened(actor, 80)))) br; small { "as " (printable(&entry.role)) } } }
            td.short data-label="Action" { span {
                @match rerun {
                    Some(name) => a href=(Link::to("rerun").with("consumer", name).with("id", entry.id)) { "reprocess" },
                    None => (printable(&entry.action)),
                }
                @if !entry.finished { " " (badge(Tone::Warning, "unfinished")) }
            } }
            td.text data-label="On" { span {
                @if let Some(name) = &entry.consumer { span.condition { span.muted { "consumer" } " " (value(Some(name))) } " " }
                (conditions(&entry.selection))
            } }
            td.number data-label="Count" { (number(entry.count)) }
            td.text data-label="Reason" { (maybe(entry.reason.as_ref().map(|reason| shortened(reason, 500)))) }
        }
    }
}
