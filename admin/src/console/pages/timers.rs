//! The timers that are due soon or overdue, and one of them in full.

use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    contents::{self, Format},
    layout::{PAGE_WAIT, Screen},
    parts::{badge, button, empty, long_value, table, trace_link, value, when},
    search::{self, search, ticked, typed},
};
use crate::{
    console::{
        app::Visit,
        concerns::Tone,
        link::{Link, as_typed},
        params::Query,
        problem::Result,
    },
    text::{age, timestamp},
    timers::{calls::CONDITIONS, timer::ScheduledTimer},
    words::number,
};

const ROWS: u32 = 50;

pub(super) async fn list(mut visit: Visit) -> Result<Response> {
    let app = visit.app.clone();
    let timers = app.admin.timers();
    let found = search(&mut visit, CONDITIONS, ROWS, |filter| timers.list(filter));
    let (found, view) = tokio::join!(found, app.sampler.look(PAGE_WAIT));
    let (here, acts) = (&visit.here, visit.visitor.acts);
    let columns = acts
        .then_some("-Selected")
        .into_iter()
        .chain(["Name", "Topic", "Key", "Due"]);
    let matching = |name| Link::count(name).and(&here.fields.only(CONDITIONS));
    let top = html! {
        div.title {
            h1 { "Timers" }
            @if let Some(all) = view.sample.as_ref().filter(|_| !view.is_stale()).map(|sample| &sample.status.timers) {
                span.muted { @if all.estimated { "about " } (number(all.waiting)) " waiting" }
                @if all.overdue > 0 { a href="timers?overdue=true" { (badge(Tone::Warning, &format!("{} overdue", number(all.overdue)))) } }
            }
        }
        form.card.search action="timers" role="search" {
            div.grow { (typed(here, "name", "Name starts with", "pay/")) }
            (typed(here, "topic", "Topic", ""))
            (typed(here, "key", "Key", ""))
            (ticked(here, "overdue", "Overdue"))
            button.primary { "Search" }
        }
    };
    let list = found?.map(|(filter, page)| html! {
        @if !page.items.is_empty() {
            form method="post" action=(Link::count("fire-timers").with("from", here)) { section {
                div.title {
                    h2 { "Next to fire" }
                    @if acts { div.buttons {
                        label.check hidden { input type="checkbox" data-select-all; "Select this page" }
                        button { "Fire selected now" }
                        button formaction=(Link::count("cancel-timers").with("from", here)) { "Cancel selected" }
                    } }
                }
                (table(columns, page.items.iter().map(|timer| row(&visit, timer))))
                @if page.more { p.muted { "These are the first " (page.items.len()) ". Search for the others." } }
            } }
            @if filter.is_narrowed() { div.buttons {
                (button(&visit, matching("fire-timers"), "Fire all that match now"))
                (button(&visit, matching("cancel-timers"), "Cancel all that match"))
            } }
        } @else if filter.is_narrowed() {
            (empty("No such timer waits.", html! { "It may have fired, which a " a href="trace" { "trace" } " of its key shows. Or " a href="timers" { "show all" } "." }))
        } @else {
            (empty("No timer waits.", html! { "A service sets one with " code { "schedule" } ", and it stays here until it fires." }))
        }
    });
    Ok(search::show(
        &visit,
        Screen::new("timers", "Timers"),
        top,
        list,
    ))
}

fn row(visit: &Visit, timer: &ScheduledTimer) -> Markup {
    let id = timer.id.to_string();
    // A timer is found by its name, which has an index. The id is for a name that a form could alter.
    let handle = timer
        .name
        .as_ref()
        .and_then(|name| as_typed(name.as_bytes()))
        .unwrap_or(id.clone());
    html! {
        tr {
            @if visit.visitor.acts { td.select {
                input type="checkbox" name="ids" value=(handle) aria-label={ "Select " (handle) };
                input type="hidden" name="seen" value=(timer.seq);
            } }
            td data-label="Name" { a href=(Link::to("timer").with("id", &handle).with("from", &visit.here)) { (value(Some(timer.name.as_ref().unwrap_or(&id)))) } }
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
            @if timer.overdue { (badge(Tone::Warning, &format!("overdue by {}", age(-seconds)))) }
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
    let (timer, here) = (
        &details.summary,
        visit.here.clone().with_some("payload", None::<&str>),
    );
    let action = |name| {
        Link::count(name)
            .with("ids", &params.id)
            .with("seen", timer.seq)
    };
    let id = timer.id.to_string();
    let trace = trace_link(
        Some(&timer.topic),
        timer.key.as_deref(),
        Some(id.as_bytes()),
        timer.scheduled_at,
    );
    let body = html! {
        p.back { a href=(here.back()) { "← Back to the timers" } }
        div.title {
            h1 { "Timer" }
            span.muted { (due(timer)) }
            div.buttons { a.button href=(trace) { "Trace" } (button(&visit, action("fire-timers"), "Fire now")) (button(&visit, action("cancel-timers"), "Cancel")) }
        }
        dl.card.facts {
            dt { "Name" } dd { (long_value(timer.name.as_ref(), 2000)) }
            dt { "For" } dd { (long_value(Some(&timer.topic), 300)) @if let Some(partition) = details.partition { ", partition " (partition) } }
            dt { "Key" } dd { (long_value(timer.key.as_ref(), 2000)) }
            dt { "Id" } dd { (value(Some(&id))) }
            dt { "Due" } dd { (when(timer.due_at)) }
            dt { "Scheduled" } dd { (when(timer.scheduled_at)) }
        }
        (contents::section(&visit, &details.contents, params.payload, &here))
    };
    Ok(Screen::new("timers", "Timer").show(&visit, body))
}
