//! The pipeline as a picture: timers, outbox, relay, Kafka and consumers.

use maud::{Markup, html};

use super::{
    consumers::worst_first,
    parts::{badge, button, state_badge, value},
};
use crate::{
    console::{app::Visit, concerns::Tone, link::Link, sampler::Sample, series::Point},
    status::Status,
    words::{count, number},
};

const CONSUMERS_SHOWN: usize = 6;

pub(super) fn draw(visit: &Visit, sample: &Sample, now: Option<&Point>) -> Markup {
    let (status, timers) = (&sample.status, &sample.status.timers);
    let held_topics = sample.held_topics();
    let rate = now.and_then(|point| point.published_per_second);
    let consumers = worst_first(&status.consumers);
    html! {
        ol.pipeline {
            li { div.card {
                h3 { a href="timers" { "Timers" } }
                p.figure { @if timers.estimated { "~" } (number(timers.waiting)) }
                p.muted { "waiting" }
                @if timers.overdue > 0 { (badge(Tone::Warning, &format!("{} overdue", number(timers.overdue)))) }
            } }
            li { div.card {
                h3 { a href="outbox" { "Outbox" } }
                p.figure { (backlog(status)) }
                p.muted { "pending" }
                @if status.held_keys > 0 { (badge(Tone::Warning, &format!("{} held", count(status.held_keys, "key")))) }
                @if held_topics > 0 { (badge(Tone::Bad, &format!("{} held", count(held_topics, "topic")))) }
            } }
            li { div.card {
                h3 { a href="outbox" { "Relay" } }
                p { (relay_badge(sample)) }
                (relay_button(visit, status))
            } }
            li { div.card {
                h3 { a href="trace" { "Kafka" } }
                p.figure { (rate.map_or("–".to_owned(), |rate| number(rate.round() as u64))) }
                p.muted { "events a second" }
            } }
            li.wide { div.card {
                h3 { a href="consumers" { "Consumers" } }
                @if consumers.is_empty() { p.muted { "None has read Kafka yet." } }
                ul { @for consumer in consumers.iter().take(CONSUMERS_SHOWN) {
                    li {
                        a href=(Link::consumer(&consumer.name)) { (value(Some(&consumer.name))) }
                        span.muted { @if let Some(lag) = consumer.lag { "lag " (number(lag)) } }
                        (state_badge(consumer.state))
                    }
                } }
                @if consumers.len() > CONSUMERS_SHOWN { a href="consumers" { "All " (consumers.len()) } }
            } }
        }
    }
}

pub(super) fn backlog(status: &Status) -> String {
    let about = if status.pending.iter().any(|topic| topic.estimated) {
        "~"
    } else {
        ""
    };
    format!(
        "{about}{}",
        number(status.pending.iter().map(|topic| topic.events).sum::<i64>())
    )
}

pub(super) fn relay_badge(sample: &Sample) -> Markup {
    let relay = &sample.status.relay;
    match (relay.paused_seconds, &relay.problem, &relay.leader) {
        (Some(_), ..) => badge(Tone::Warning, "paused"),
        (None, Some(_), _) => badge(Tone::Bad, "failing"),
        (None, None, Some(_)) => badge(Tone::Good, "publishing"),
        (None, None, None) => badge(
            if sample.uses_outbox {
                Tone::Bad
            } else {
                Tone::Plain
            },
            "not running",
        ),
    }
}

pub(super) fn relay_button(visit: &Visit, status: &Status) -> Markup {
    match status.relay.paused_seconds {
        Some(_) => button(visit, Link::count("resume"), "Resume"),
        None => button(visit, Link::count("pause"), "Pause"),
    }
}
