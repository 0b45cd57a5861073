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
    outcome::{outcome_notice, targets},
    parts::{ago, conditions, prose},
    rerun,
};
use crate::{
    actions::{action::Action, plan::Plan, state::OutcomeState},
    console::{
        actions::{
            job::{Confirmation, Job, Stage},
            order::Order,
        },
        app::Visit,
        fields::Fields,
        link::Link,
        params::Query,
        problem::{Problem, Result},
    },
    text::printable,
    words::{number, sentence},
};

type Form = std::result::Result<Bytes, BytesRejection>;

#[derive(Deserialize)]
pub(super) struct Params {
    id: Uuid,
}

/// Conditions come in the query, since a form would change their line breaks.
pub(super) async fn count(visit: Visit, RawQuery(query): RawQuery, form: Form) -> Result<Redirect> {
    let mut fields = Fields::parse(&[query.unwrap_or_default().as_bytes(), &read(form)?]);
    let from = fields.set("from", None).as_deref().and_then(Link::parse);
    let job = Job::new(Uuid::new_v4(), Order::from_form(fields)?, from, None);
    Ok(to_page(&*visit.app.jobs.start(job)?).await)
}

pub(super) async fn confirm(
    visit: Visit,
    Query(Params { id }): Query<Params>,
    form: Form,
) -> Result<Redirect> {
    let (job, fields) = (visit.app.jobs.get(id)?, Fields::parse(&[&read(form)?]));
    job.confirm(Confirmation::new(
        job.order.action,
        &visit.visitor.name,
        &fields,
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
    let (stage, heading, from) = (job.stage(), job.heading.get(), origin(&job));
    if let (Stage::NotRun(mistake), Action::Reprocess { .. }) = (&stage, job.order.action) {
        return Ok(rerun::fill_form(&visit, &from, Some(mistake)));
    }
    let title = match &stage {
        Stage::Counting => "Counting…".to_owned(),
        Stage::Counted(plan) if plan.is_empty() => "Nothing matches".to_owned(),
        Stage::Counted(plan) => format!("{}?", plan.what),
        Stage::NotRun(_) => "Nothing was changed".to_owned(),
        Stage::Running | Stage::Ended(_) => {
            heading.map(|(what, _)| what.clone()).unwrap_or_default()
        }
    };
    // The page of one row may have nothing to show once the action has run.
    let is_spent =
        job.confirmation().is_some() && matches!(&*from.page, "failure" | "timer" | "reprocess");
    let home = if is_spent { from.back() } else { from };
    let back =
        html! { a.button href=(home) { "Back to the " (home.page.replace("reprocess", "form")) } };
    let body = html! {
        section.card.narrow #action {
            h1 { (printable(&title)) }
            @if let Some((_, given)) = heading { p { (conditions(given)) } }
            @match &stage {
                Stage::Counted(plan) => (question(&visit, &job, plan, back)),
                Stage::Counting => { (progress(&job)) div.buttons { (back) } },
                Stage::Running => { (progress(&job)) p.muted { "It goes on if you close this tab." } div.buttons { (back) } },
                Stage::Ended(Ok(outcome)) => {
                    (outcome_notice(outcome.state, &outcome.message))
                    div.buttons {
                        @if let (Some(rerun), Some(name)) = (&outcome.rerun, job.order.fields.get("consumer")) {
                            a.button.primary href=(Link::rerun(&name, rerun.id)) { "Watch it" }
                        }
                        (back)
                    }
                },
                Stage::NotRun(problem) | Stage::Ended(Err(problem)) => {
                    @let state = if problem.status.is_client_error() { OutcomeState::NothingDone } else { OutcomeState::Failed };
                    (outcome_notice(state, &sentence(&problem.message)))
                    div.buttons { (back) }
                },
            }
            @if let Some(Confirmation { actor, reason }) = job.confirmation() {
                p.muted { "Confirmed by " (printable(actor)) @if let Some(reason) = reason { ": " (printable(reason)) } }
            }
        }
    };
    Ok(Screen::new("action", title)
        .live(stage.is_busy())
        .show(&visit, body))
}

/// The page that it came from. For a rerun, that is its form as it was filled in.
fn origin(job: &Job) -> Link {
    match job.order.action {
        Action::Reprocess { .. } => {
            (Link::to("reprocess").and(&job.order.fields)).with_some("from", job.from.as_ref())
        }
        _ => job.from.clone().unwrap_or(Link::to("overview")),
    }
}

fn question(visit: &Visit, job: &Job, plan: &Plan, back: Markup) -> Markup {
    let needs_reason = plan.action.needs_reason();
    let is_final = matches!(
        plan.action,
        Action::Discard | Action::CancelTimers | Action::SkipGaps
    );
    html! {
        (targets(&plan.counted))
        ul.notes { @for note in &plan.notes { li { (prose(note)) } } }
        @if plan.is_empty() || !visit.visitor.acts {
            p.muted { @if plan.is_empty() { "Go back, and choose something else." } @else { "The console is read-only for you, so someone else must confirm this." } }
            div.buttons { (back) }
        } @else {
            form method="post" action=(Link::to("action").with("id", job.id)) {
                label.field {
                    span { "Reason, for the history" @if !needs_reason { " (optional)" } }
                    // Focus would scroll a long list out of sight.
                    input name="reason" required[needs_reason] pattern=".*\\S.*" autofocus[plan.counted.first.len() < 4] autocomplete="off";
                }
                div.buttons { button.primary.danger[is_final] #confirm { (printable(&plan.what)) } (back) }
            }
            p.muted { "Counted " (ago(job.began_at)) ". Whatever has come or changed since is left alone." }
        }
    }
}

fn progress(job: &Job) -> Markup {
    let step = *job.progress.borrow();
    html! {
        @match step {
            Some(step) => p { progress value=(step.done) max=(step.total.max(1)) {} (number(step.done)) " of " (number(step.total)) },
            None => p { progress {} "Working…" },
        }
        noscript { p { "Reload this page to see how far it has come." } }
    }
}
