//! An action's page: its count, the button that confirms it, its progress and its outcome.

use axum::{
    body::Bytes,
    extract::{RawQuery, rejection::BytesRejection},
    response::{Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use uuid::Uuid;

use super::{
    layout::{PAGE_WAIT, Screen},
    parts::{ago, conditions, notice, prose},
};
use crate::{
    console::{
        actions::{
            job::{Confirmation, Job, Stage},
            order::Order,
            plan::Count,
        },
        app::Visit,
        concerns::Tone,
        link::Link,
        params::{Fields, Query},
        problem::{Problem, Result},
    },
    text::printable,
    words::{number, sentence, shortened},
};

type Form = std::result::Result<Bytes, BytesRejection>;

#[derive(Deserialize)]
pub(super) struct Params {
    id: Uuid,
}

/// Conditions come in the query, since a form would change their line breaks.
pub(super) async fn count(visit: Visit, RawQuery(query): RawQuery, form: Form) -> Result<Redirect> {
    let fields = Fields::parse(&[query.unwrap_or_default().as_bytes(), &read(form)?]);
    let job = visit
        .app
        .jobs
        .start(Uuid::new_v4(), Order::from_form(fields)?, None)?;
    Ok(to_page(&job).await)
}

pub(super) async fn confirm(
    visit: Visit,
    Query(Params { id }): Query<Params>,
    form: Form,
) -> Result<Redirect> {
    let job = visit.app.jobs.get(id)?;
    let reason = Fields::parse(&[&read(form)?]).take("reason");
    job.confirm(Confirmation::new(
        &job.order,
        &visit.visitor.name,
        reason.as_deref(),
    )?);
    Ok(to_page(&job).await)
}

fn read(form: Form) -> Result<Bytes> {
    form.map_err(|refusal| Problem::invalid(refusal.body_text()).with_status(refusal.status()))
}

async fn to_page(job: &Job) -> Redirect {
    job.rest(PAGE_WAIT).await;
    Redirect::to(&Link::to("action").with("id", job.id).to_string())
}

pub(super) async fn show(visit: Visit, Query(Params { id }): Query<Params>) -> Result<Response> {
    let job = visit.app.jobs.get(id)?;
    let (stage, (home, home_name)) = (job.stage(), job.order.home());
    let title = match &stage {
        Stage::Counting => "Counting…".to_owned(),
        Stage::Counted(count) if count.is_empty => "Nothing matches".to_owned(),
        Stage::Counted(count) => format!("{}?", count.what),
        Stage::NotRun(_) => "Nothing was changed".to_owned(),
        Stage::Running(count) | Stage::Done(count, _) | Stage::Failed(count, _) => {
            count.what.clone()
        }
    };
    let back = html! { a.button href=(home) { "Back to " (home_name) } };
    let body = html! {
        section.card.narrow #action {
            h1 { (printable(&title)) }
            p { (conditions(&job.order.given())) }
            @match &stage {
                Stage::Counted(count) => (question(&visit, &job, count, back)),
                Stage::Counting => { (progress(&job)) div.buttons { (back) } },
                Stage::Running(_) => { (progress(&job)) p.muted { "It goes on if you close this tab." } div.buttons { (back) } },
                Stage::Done(_, outcome) => {
                    (notice(Tone::Good, prose(&outcome.sentence)))
                    div.buttons { @if let Some(next) = &outcome.next { a.button.primary href=(next) { "Watch it" } } (back) }
                },
                Stage::NotRun(problem) => { (notice(Tone::Bad, prose(&sentence(&problem.message)))) div.buttons { (back) } },
                Stage::Failed(_, problem) => {
                    (notice(Tone::Bad, prose(&sentence(&problem.message))))
                    p { "Its earlier steps stay done, and the " a href="history" { "history" } " has their count. Go back, and count what is left." }
                    div.buttons { (back) }
                },
            }
            @if let Some(Confirmation { actor, reason }) = job.confirmation() {
                p.muted { "Confirmed by " (shortened(actor, 80)) @if let Some(reason) = reason { ": " (shortened(reason, 500)) } }
            }
        }
    };
    Ok(Screen::new("action", title)
        .live(stage.is_busy())
        .show(&visit, body))
}

fn question(visit: &Visit, job: &Job, count: &Count, back: Markup) -> Markup {
    let (needs_reason, is_final) = (job.order.needs_reason(), job.order.cannot_be_undone());
    html! {
        ul.notes { @for note in &count.notes { li { (prose(note)) } } }
        @if count.is_empty || !visit.visitor.acts {
            p.muted { @if count.is_empty { "Go back, and choose something else." } @else { "The console is read-only for you, so someone else must confirm this." } }
            div.buttons { (back) }
        } @else {
            form method="post" action=(Link::to("action").with("id", job.id)) {
                label.field {
                    span { "Reason, for the history" @if !needs_reason { " (optional)" } }
                    input name="reason" required[needs_reason] pattern=".*\\S.*" maxlength="1000" autofocus autocomplete="off";
                }
                div.buttons { button.primary.danger[is_final] #confirm { (printable(&count.what)) } (back) }
            }
            @if !count.json.is_null() { p.muted { "Counted " (ago(job.began_at)) ". Whatever has come since is left alone." } }
        }
    }
}

fn progress(job: &Job) -> Markup {
    html! {
        @match job.meter.read() {
            Some(step) => p { progress value=(step.done) max=(step.total.max(1)) {} (number(step.done)) " of " (number(step.total)) },
            None => p { progress {} "Working…" },
        }
        noscript { p { "Reload this page to see how far it has come." } }
    }
}
