//! The timers that are due soon or overdue, and one of them in full.

use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    contents::{self, Format},
    layout::{PAGE_WAIT, Screen},
    parts::{badge, button, checkbox, empty, field, long_value, table, value, when},
};
use crate::{
    console::{
        app::Visit,
        concerns::Tone,
        link::{Link, as_typed},
        params::Query,
        problem::Result,
        queries::TimersQuery,
    },
    text::{age, timestamp},
    timers::timer::ScheduledTimer,
    words::number,
};

const ROWS: u32 = 50;
/// As `status` judges it.
const OVERDUE_SECONDS: f64 = 5.0;

pub(super) async fn list(visit: Visit, Query(query): Query<TimersQuery>) -> Result<Response> {
    let timers = visit.app.admin.timers();
    let (page, view) = tokio::join!(
        timers.list(query.filter(ROWS)?),
        visit.app.sampler.look(PAGE_WAIT)
    );
    let (page, acts) = (page?, visit.visitor.acts);
    let is_narrowed = query.name.is_some() || query.key.is_some() || query.overdue;
    let columns = acts
        .then_some("-Selected")
        .into_iter()
        .chain(["Name", "Topic", "Key", "Due"]);
    let body = html! {
        div.title {
            h1 { "Timers" }
            @if let Some(all) = view.sample.as_ref().filter(|_| !view.is_stale()).map(|sample| &sample.status.timers) {
                span.muted { @if all.estimated { "about " } (number(all.waiting)) " waiting" }
                @if all.overdue > 0 { a href="timers?overdue=true" { (badge(Tone::Warning, &format!("{} overdue", number(all.overdue)))) } }
            }
        }
        form.card.search action="timers" role="search" {
            div.grow { (field("name", "Name starts with", &query.name, "pay/")) }
            (field("topic", "Topic", &query.topic, ""))
            (field("key", "Key", &query.key, ""))
            (checkbox("overdue", "Overdue", query.overdue))
            button.primary { "Search" }
        }
        @if !page.items.is_empty() {
            form method="post" action=(Link::count("fire-timers")) { section {
                div.title {
                    h2 { "Next to fire" }
                    @if acts { div.buttons {
                        label.check hidden { input type="checkbox" data-select-all; "Select this page" }
                        button { "Fire selected now" }
                        button formaction=(Link::count("cancel-timers")) { "Cancel selected" }
                    } }
                }
                (table(columns, page.items.iter().map(|timer| row(timer, acts))))
                @if page.more { p.muted { "These are the first " (page.items.len()) ". Search for the others." } }
            } }
            @if let Some(topic) = query.topic.as_ref().filter(|_| !is_narrowed) { div.buttons {
                (button(&visit, Link::count("fire-timers").with("topic", topic), "Fire all of this topic now"))
                (button(&visit, Link::count("cancel-timers").with("topic", topic), "Cancel all of this topic"))
            } }
        } @else if is_narrowed || query.topic.is_some() {
            (empty("No such timer waits.", html! { "It may have fired, which a " a href="trace" { "trace" } " of its key shows. Or " a href="timers" { "show all" } "." }))
        } @else {
            (empty("No timer waits.", html! { "A service sets one with " code { "schedule" } ", and it stays here until it fires." }))
        }
    };
    Ok(Screen::new("timers", "Timers").show(&visit, body))
}

fn row(timer: &ScheduledTimer, selectable: bool) -> Markup {
    let id = timer.id.to_string();
    // A timer is found by its name, which has an index. The id is for a name that a form could alter.
    let handle = timer
        .name
        .as_ref()
        .and_then(|name| as_typed(name.as_bytes()))
        .unwrap_or(id.clone());
    html! {
        tr {
            @if selectable { td.select { input type="checkbox" name="ids" value=(handle) aria-label={ "Select " (handle) }; } }
            td data-label="Name" { a href=(Link::to("timer").with("id", &handle)) { (value(Some(timer.name.as_ref().unwrap_or(&id)))) } }
            td data-label="Topic" { (value(Some(&timer.topic))) }
            td data-label="Key" { (value(timer.key.as_ref())) }
            td.short data-label="Due" { (due(timer)) }
        }
    }
}

fn due(timer: &ScheduledTimer) -> Markup {
    let (seconds, at) = (timer.due_in_seconds, timestamp(timer.due_at));
    html! {
        time datetime=(at) title=(at) {
            @if seconds < -OVERDUE_SECONDS { (badge(Tone::Warning, &format!("overdue by {}", age(-seconds)))) }
            @else { "in " (age(seconds)) }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Params {
    id: String,
    payload: Option<Format>,
}

pub(super) async fn one(visit: Visit, Query(params): Query<Params>) -> Result<Response> {
    visit.visitor.check_payloads(params.payload.is_some())?;
    let details = visit.app.admin.timers().show(&params.id).await?;
    let (timer, action) = (&details.summary, |name| {
        Link::count(name).with("ids", &params.id)
    });
    let body = html! {
        p.back { a href="timers" { "← All timers" } }
        div.title {
            h1 { "Timer" }
            span.muted { (due(timer)) }
            div.buttons { (button(&visit, action("fire-timers"), "Fire now")) (button(&visit, action("cancel-timers"), "Cancel")) }
        }
        dl.card.facts {
            dt { "Name" } dd { (long_value(timer.name.as_ref(), 2000)) }
            dt { "For" } dd { (long_value(Some(&timer.topic), 300)) @if let Some(partition) = details.partition { ", partition " (partition) } }
            dt { "Key" } dd { (long_value(timer.key.as_ref(), 2000)) }
            dt { "Id" } dd { (value(Some(timer.id.to_string()))) }
            dt { "Due" } dd { (when(timer.due_at)) }
            dt { "Scheduled" } dd { (when(timer.scheduled_at)) }
        }
        (contents::section(&visit, &details.contents, params.payload, &Link::to("timer").with("id", &params.id)))
    };
    Ok(Screen::new("timers", "Timer").show(&visit, body))
}
