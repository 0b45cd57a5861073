//! Whether all is well, and the pipeline at a glance.

use axum::{
    extract::OriginalUri,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};

use super::{
    chart,
    judgement::{detail, link},
    layout::Screen,
    parts::{class, icon, prose},
    pipeline,
};
use crate::{
    console::{
        app::Visit,
        concerns::{Concern, Tone},
        problem::Result,
    },
    words::{count, number},
};

const CONCERNS_SHOWN: usize = 8;

/// Links are relative, so they need the slash behind the path at which the console is mounted.
pub(super) async fn root(visit: Visit, OriginalUri(address): OriginalUri) -> Result<Response> {
    match address.path().rsplit('/').next().unwrap_or_default() {
        "" => show(visit).await,
        mount => Ok(Redirect::to(&format!("./{mount}/overview")).into_response()),
    }
}

pub(super) async fn show(visit: Visit) -> Result<Response> {
    let (screen, view) = Screen::new("overview", "Overview").sampled(&visit).await;
    let sample = view.last()?;
    let now = view.series.0.back().filter(|_| !view.is_stale());
    let body = html! {
        @match sample.status.problems.split_first() {
            _ if view.is_stale() && view.problem.is_none() => (verdict(Tone::Plain, "The console is waiting for fresh figures.", html! {})),
            _ if view.is_stale() => (verdict(Tone::Bad, "The console cannot read Postgres, so it cannot tell whether all is well: see to Postgres first.", html! {})),
            None => (verdict(Tone::Good, "All is well.", html! { p { "Nothing is held, set aside or overdue, and no consumer is stuck." } })),
            Some((worst, others)) => (verdict(worst.tone, &worst.sentence, details(worst, others))),
        }
        section {
            h2 { "Pipeline" }
            (pipeline::draw(&visit, &sample.status, now))
            (chart::all(&view.series, now))
        }
    };
    Ok(screen.show(&visit, body))
}

fn verdict(tone: Tone, sentence: &str, more: Markup) -> Markup {
    html! { section.verdict.(class(tone)) { (icon(tone)) div { h1 { (prose(sentence)) } (more) } } }
}

fn details(worst: &Concern, others: &[Concern]) -> Markup {
    let left_out = others.len().saturating_sub(CONCERNS_SHOWN);
    html! {
        p.text {
            (detail(worst)) " "
            a href=(link(worst)) { "Look into it" }
        }
        @if !others.is_empty() {
            h2 { (count(others.len(), "more thing")) " to look at" }
            ul.concerns {
                @for concern in others.iter().take(CONCERNS_SHOWN) {
                    li { (icon(concern.tone)) a href=(link(concern)) { (prose(&concern.sentence)) } }
                }
                @if left_out > 0 { li { (icon(Tone::Plain)) a href="consumers" { "And " (number(left_out)) " more." } } }
            }
        }
    }
}
