//! All consumers, with how each is doing.

use axum::response::Response;
use maud::{Markup, html};

use super::{
    layout::Screen,
    parts::{ago, empty, maybe, prose, state_badge, table, value},
};
use crate::{
    console::{app::Visit, link::Link, problem::Result},
    consumers::status::ConsumerStatus,
    text::age,
    words::{number, sentence, shortened},
};

pub(super) async fn show(visit: Visit) -> Result<Response> {
    let (screen, view) = Screen::new("consumers", "Consumers").sampled(&visit).await;
    let consumers = worst_first(&view.last()?.status.consumers);
    let body = html! {
        div.title { h1 { "Consumers" } }
        @if consumers.is_empty() {
            (empty("No consumer has read Kafka.", html! { "Run a service with a " code { "Consumer" } " on this database, and it appears here within seconds." }))
        } @else {
            (table(["Consumer", "State", "Since", "#Lag", "#Oldest", "#Set aside", "Waits for"], consumers.into_iter().map(row)))
        }
    };
    Ok(screen.show(&visit, body))
}

fn row(consumer: &ConsumerStatus) -> Markup {
    html! {
        tr {
            td data-label="Consumer" { a href=(Link::consumer(&consumer.name)) { (value(Some(&consumer.name))) } }
            td data-label="State" { (state_badge(consumer.state)) }
            td.short data-label="Since" { @if let Some(since) = consumer.since { (ago(since)) } @else { (maybe(None)) } }
            td.number data-label="Lag" { (lag(consumer.lag)) }
            td.number data-label="Oldest" { (oldest(consumer)) }
            td.number data-label="Set aside" { (set_aside(consumer)) }
            td.text data-label="Waits for" { span { @match &consumer.reason {
                Some(reason) => (prose(&sentence(&shortened(reason, 300)))),
                None => (maybe(None)),
            } } }
        }
    }
}

pub(super) fn worst_first(consumers: &[ConsumerStatus]) -> Vec<&ConsumerStatus> {
    let mut consumers: Vec<_> = consumers.iter().collect();
    consumers.sort_by_key(|consumer| std::cmp::Reverse((consumer.state, consumer.set_aside > 0)));
    consumers
}

pub(super) fn lag(offsets: Option<i64>) -> String {
    offsets.map_or("unknown".to_owned(), number)
}

pub(super) fn oldest(consumer: &ConsumerStatus) -> Markup {
    html! { @if consumer.lag.is_none() { "unknown" } @else { (maybe(consumer.oldest_seconds.map(age))) } }
}

pub(super) fn set_aside(consumer: &ConsumerStatus) -> Markup {
    html! {
        @if consumer.set_aside == 0 { "0" } @else { a href=(Link::failures(Some(&consumer.name))) { (number(consumer.set_aside)) } }
    }
}
