//! Choosing messages to run again, and watching the rerun.

use axum::response::Response;
use maud::html;
use oncebox_inbox::MessageId;
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

use super::{
    layout::Screen,
    outcome::{outcome_badge, outcome_notice},
    parts::{button, conditions, notice, prose, trace_link, value, when},
    search::{ticked, typed},
};
use crate::{
    actions::state::OutcomeState,
    console::{
        app::Visit,
        concerns::Tone,
        link::Link,
        params::Query,
        problem::{Problem, Result},
    },
    text::printable,
    words::sentence,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct RerunQuery {
    /// The consumer's name.
    pub(crate) consumer: String,
    /// The rerun's id.
    pub(crate) id: Uuid,
}

pub(super) async fn form(visit: Visit) -> Result<Response> {
    let name = visit.here.fields.get("consumer").unwrap_or_default();
    visit.app.admin.check_consumer(&name).await?;
    Ok(fill_form(&visit, &visit.here, None))
}

/// The form, with the fields of `given`.
pub(super) fn fill_form(visit: &Visit, given: &Link, mistake: Option<&Problem>) -> Response {
    let (admin, name) = (
        &visit.app.admin,
        given.fields.get("consumer").unwrap_or_default(),
    );
    let count = Link::count("reprocess").and(&given.fields.only("consumer from"));
    let body = html! {
        form.card.narrow method="post" action=(count) {
            h1 { "Reprocess in " (printable(&name)) }
            p.muted { "The running consumer handles each selected message once more, in its key's order. Give a key, an id or a time. You see the count before anything runs." }
            @if let Some(mistake) = mistake {
                (notice(Tone::Bad, prose(&sentence(&mistake.message))))
            } @else if !admin.knows_kafka() {
                (notice(Tone::Warning, html! {
                    "This console has no Kafka, so it cannot count them. Start it with " code { "--brokers" } ", or run "
                    code { (admin.schema().command("reprocess")) } "."
                }))
            }
            div.fields {
                (typed(given, "topic", "Topic", "all that it reads"))
                (typed(given, "key", "Key", ""))
                (typed(given, "id", "Message id", ""))
                (typed(given, "since", "Since", "2h, or a time"))
                (typed(given, "until", "Until", "10m, or a time"))
            }
            (ticked(given, "all", "Every message that Kafka still has"))
            (ticked(given, "new_event_ids", "New event ids, so that other consumers get a correction"))
            (ticked(given, "new_ids", "New idempotency keys and event ids, so that providers act again"))
            (ticked(given, "repeat_effects", "Repeat the effects of an at-most-once consumer"))
            div.buttons {
                button.primary disabled[!visit.visitor.acts] { "Count" }
                a.button href=(given.back()) { "Back" }
            }
        }
    };
    Screen::new("consumers", "Reprocess").show(visit, body)
}

pub(super) async fn rerun(
    visit: Visit,
    Query(RerunQuery { consumer, id }): Query<RerunQuery>,
) -> Result<Response> {
    let rerun = visit.app.admin.rerun(&consumer, id).await?;
    let cancel = Link::count("cancel-rerun").and(&visit.here.fields.only("consumer id"));
    let (filter, is_open) = (&rerun.filter, !rerun.is_finished() || rerun.held > 0);
    let trace = trace_link(
        filter.topic.as_deref(),
        filter.key.as_deref().filter(|_| filter.id.is_none()),
        filter.id.as_ref().map(MessageId::as_bytes),
        filter.since.unwrap_or(rerun.requested_at),
    );
    let body = html! {
        div.title {
            h1 { "Rerun" }
            (outcome_badge(rerun.state))
            div.buttons { a.button href=(trace) { "Trace" } @if is_open { (button(&visit, cancel, "Cancel")) } }
        }
        (outcome_notice(rerun.state, &rerun.message))
        dl.card.facts {
            dt { "Consumer" } dd { a href=(Link::consumer(&consumer)) { (value(Some(&consumer))) } }
            dt { "Selects" } dd { (conditions(&filter.given().into())) @if !filter.is_narrowed() { "Every message" } }
            dt { "Asked for" } dd { (when(rerun.requested_at)) }
            @if !rerun.searched { dt { "Searched" } dd { progress value=(rerun.progress.done) max=(rerun.progress.total.max(1)) {} } }
            @if rerun.failed + rerun.held > 0 { dt { "To mend" } dd { a href=(Link::failures(Some(&consumer))) { "The consumer's failures" } } }
        }
        ul.card.notes { @for note in rerun.counts.notes(rerun.new_ids, rerun.new_event_ids) { li { (prose(&note)) } } }
    };
    let may_change = rerun.state == OutcomeState::Waiting || rerun.failed > 0;
    Ok(Screen::new("consumers", "Rerun")
        .live(may_change)
        .show(&visit, body))
}
