//! One search box, and what became of the events that it finds.

use std::collections::HashMap;

use axum::response::Response;
use maud::{Markup, html};

use super::{
    contents::{self, Format},
    layout::Screen,
    parts::{badge, checkbox, empty, field, long_value, notice, prose, value},
    search,
};
use crate::{
    console::{
        app::Visit, concerns::Tone, link::Link, params::Query, problem::Result,
        trace_params::TraceParams,
    },
    text::exact_timestamp,
    trace::timeline::{Place, Relation, Step, StepState, Trace, TracedEvent},
    words::{count, shortened},
};

const EVENTS_SHOWN: u32 = 200;
const DEEPEST_INDENT: usize = 3;

pub(super) async fn show(visit: Visit, Query(params): Query<TraceParams>) -> Result<Response> {
    visit.visitor.check_payloads(params.payloads)?;
    let found = match params.query(EVENTS_SHOWN) {
        Ok(Some(query)) => {
            let trace = visit.app.searches.trace(query).await?;
            Ok(html! { (timeline(&visit, &trace)) (limits(&trace, &params)) })
        }
        Ok(None) => {
            let next = html! { "Give its key, or an event's id. A topic makes the search faster." };
            Ok(empty("What happened to that order?", next))
        }
        Err(mistake) => Err(mistake),
    };
    let top = html! { div.title { h1 { "Trace" } } (form(&visit, &params)) };
    let screen = Screen::new("trace", "Trace");
    Ok(search::show(&visit, screen, top, found))
}

/// Shows the parameters as they were typed.
fn form(visit: &Visit, params: &TraceParams) -> Markup {
    let text = (params.q.as_ref().or(params.key.as_ref())).or(params.id.as_ref());
    let (name, label, text) = match (&params.key_hex, &params.id_hex) {
        (Some(hex), _) => ("key_hex", "Key, in hex", Some(hex)),
        (_, Some(hex)) => ("id_hex", "Id, in hex", Some(hex)),
        _ => ("q", "Key or id", text),
    };
    html! {
        form.card.search action="trace" role="search" {
            label.field.grow {
                span { (label) }
                input name=(name) value=[text] required autofocus[text.is_none()] placeholder="order-1234" autocomplete="off" spellcheck="false";
            }
            (field("topic", "Topic", &params.topic, "all topics"))
            (field("since", "Since", &params.since, "24h"))
            (field("limit", "Most events", &params.limit, &EVENTS_SHOWN.to_string()))
            @if visit.visitor.sees_payloads { (checkbox("payloads", "Payloads", params.payloads)) }
            button.primary data-busy="Searching…" { "Trace" }
        }
    }
}

fn timeline(visit: &Visit, trace: &Trace) -> Markup {
    // Each event's place and its depth in its chain, by its ids.
    let mut known = HashMap::<&[u8], (usize, usize)>::new();
    let mut events = Vec::new();
    for (place, event) in trace.events.iter().enumerate() {
        let cause = event
            .caused_by
            .as_deref()
            .and_then(|id| known.get(id))
            .copied();
        let depth = cause.map_or(0, |(_, depth)| DEEPEST_INDENT.min(depth + 1));
        let ids = event
            .steps
            .iter()
            .filter_map(|step| Some(step.message_id.as_ref()?.as_bytes()));
        known.extend(
            ids.chain(event.id.as_deref())
                .map(|id| (id, (place, depth))),
        );
        events.push(html! { li.card.{ "depth-" (depth) } id={ "event-" (place) } { (one(visit, event, cause.map(|cause| cause.0))) } });
    }
    html! {
        @for warning in &trace.warnings { (notice(Tone::Warning, prose(warning))) }
        @if events.is_empty() {
            (empty("Nothing was found.", html! { @if trace.warnings.is_empty() { "A key must match exactly. Check its spelling, or look further back." } }))
        } @else {
            section { h2 { (trace.heading()) ", oldest first" } ol.events { @for event in events { (event) } } }
        }
    }
}

fn one(visit: &Visit, event: &TracedEvent, cause: Option<usize>) -> Markup {
    html! {
        header {
            h3 { (value(event.topic.as_ref())) }
            @if event.relation == Relation::Cause { span.tag { "led to it" } }
            @if event.relation == Relation::Effect { span.tag { "followed from it" } }
            p.muted {
                "key " (value(event.key.as_ref())) " · id " (long_value(event.id.as_ref(), 200))
                @if let Some(id) = &event.caused_by {
                    @let link = cause.map_or_else(|| Link::to("trace").with_bytes("id", Some(id)).to_string(), |place| format!("#event-{place}"));
                    " · caused by " a href=(link) { (value(Some(id))) }
                }
            }
        }
        ol.steps { @for step in &event.steps { (self::step(visit, event, step)) } }
        @if let Some(found) = &event.contents {
            details {
                summary { "Headers and payload" }
                @if !found.headers.is_empty() { (contents::headers(found)) }
                @match &found.payload {
                    Some(bytes) => (contents::payload(bytes, Format::Json)),
                    None => p.muted { "It has no payload." },
                }
            }
        }
    }
}

fn step(visit: &Visit, event: &TracedEvent, step: &Step) -> Markup {
    use StepState::*;

    let tone = match step.state {
        Published | Processed | Reprocessed => Tone::Good,
        Scheduled | Pending | Duplicate | Discarded | Unknown | Cancelled => Tone::Plain,
        Waiting | InDoubt => Tone::Warning,
        Held | Failed => Tone::Bad,
    };
    let consumer = step.consumer.as_deref();
    let narrowed = |link: Link| link.with_some("topic", event.topic.as_ref());
    html! {
        li {
            span.where { @match (consumer, step.place) {
                (Some(name), _) => a href=(Link::consumer(name)) { (value(Some(name))) },
                (None, Place::Kafka) => "Kafka",
                _ => "Outbox",
            } }
            span { (badge(tone, step.state.as_str())) }
            span.text {
                @if let (Place::Kafka, Some(partition), Some(offset)) = (step.place, step.partition, step.offset) { "partition " (partition) ", offset " (offset) " " }
                @for text in step.detail.iter().chain(&step.error) { (shortened(text, 500)) " " }
                @if matches!(step.state, Held | Failed | InDoubt) {
                    a href=(narrowed(Link::failures(consumer)).with_bytes("key", event.key.as_deref().filter(|_| !step.with_topic))) { "Repair" }
                }
                @if let (Processed, true, Some(name), Some(id)) = (step.state, visit.visitor.acts, consumer, &step.message_id) {
                    @let link = narrowed(Link::to("reprocess").with("consumer", name)).with_bytes("id", Some(id.as_bytes())).with("from", &visit.here);
                    a href=(link) { "Reprocess" }
                }
            }
            span.muted.short { @if let Some(at) = step.at { time { (exact_timestamp(at).replace('T', " ").replace('Z', " UTC")) } } }
        }
    }
}

fn limits(trace: &Trace, params: &TraceParams) -> Markup {
    let here = Link::to("trace")
        .with_some("q", params.q.as_ref())
        .with_some("topic", params.topic.as_ref())
        .with_some("key", params.key.as_ref())
        .with_some("key_hex", params.key_hex.as_ref())
        .with_some("id", params.id.as_ref())
        .with_some("id_hex", params.id_hex.as_ref())
        .with_some("since", params.since.as_ref())
        .with_some("limit", params.limit.as_ref())
        .with_flag("follow", params.follow)
        .with_flag("all_partitions", params.all_partitions)
        .with_flag("payloads", params.payloads);
    let offsets: i64 = trace
        .searched
        .iter()
        .map(|read| read.end_offset - read.first_offset)
        .sum();
    let by_key = params.key.is_some() || params.key_hex.is_some();
    html! {
        section {
            div.title {
                h2 { "Not searched" }
                div.buttons {
                    @if params.topic.is_some() && !params.follow { a.button href=(here.clone().with("follow", true)) { "Follow causes and effects" } }
                    @if by_key && !params.all_partitions { a.button href=(here.clone().with("all_partitions", true)) { "Read all partitions" } }
                }
            }
            div.card {
                ul.notes { @for omission in &trace.omissions { li { (prose(&omission.what)) } } }
                p.muted { "It read " (count(offsets, "offset")) " in " (count(trace.searched.len(), "partition")) "." }
            }
        }
    }
}
