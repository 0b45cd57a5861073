//! The pipeline as a picture: timers, outbox, relay, Kafka and consumers.

use maud::{Markup, html};

use super::{
    consumers::{lag, worst_first},
    judgement::{badges, pause_control, relay_badges},
    parts::{state_badge, value},
};
use crate::{
    console::{app::Visit, concerns::Subject, link::Link, series::Point},
    status::Status,
    words::number,
};

const CONSUMERS_SHOWN: usize = 6;

pub(super) fn draw(visit: &Visit, status: &Status, now: Option<&Point>) -> Markup {
    let timers = &status.timers;
    let rate = now.and_then(|point| point.published_per_second);
    let consumers = worst_first(&status.consumers);
    html! {
        ol.pipeline {
            li { div.card {
                h3 { a href="timers" { "Timers" } }
                p.figure { @if timers.estimated { "~" } (number(timers.waiting)) }
                p.muted { "waiting" }
                (badges(status, Subject::Timers))
            } }
            li { div.card {
                h3 { a href="outbox" { "Outbox" } }
                p.figure { (backlog(status)) }
                p.muted { "pending" }
                (badges(status, Subject::Outbox))
            } }
            li { div.card {
                h3 { a href="outbox" { "Relay" } }
                (relay_badges(status))
                (pause_control(visit, status, None))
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
                        span.muted { "lag " (lag(consumer.lag)) }
                        (state_badge(consumer.state))
                    }
                } }
                @if consumers.len() > CONSUMERS_SHOWN { a href="consumers" { "All " (consumers.len()) } }
            } }
        }
    }
}

pub(super) fn backlog(status: &Status) -> String {
    let (events, is_estimate) = status.backlog();
    format!("{}{}", if is_estimate { "~" } else { "" }, number(events))
}
