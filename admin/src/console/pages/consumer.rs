//! One consumer: its instances, their partitions, and its gaps.

use std::collections::BTreeMap;

use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    consumers::{lag, oldest, set_aside},
    judgement::{notices, pause_control},
    layout::Screen,
    parts::{ago, badge, button, empty, long_value, maybe, prose, state_badge, table, value, when},
};
use crate::{
    console::{
        app::Visit,
        concerns::Tone,
        link::Link,
        params::Query,
        problem::{Problem, Result},
    },
    consumers::status::{ConsumerStatus, Instance},
    gaps::gap::Gap,
    text::{age, printable},
    words::{number, sentence},
};

#[derive(Deserialize)]
pub(super) struct Params {
    name: String,
}

pub(super) async fn show(visit: Visit, Query(Params { name }): Query<Params>) -> Result<Response> {
    let (screen, view) = Screen::new("consumers", &name).sampled(&visit).await;
    let sample = view.last()?;
    let Some(consumer) = sample.status.consumers.iter().find(|one| one.name == name) else {
        visit.app.admin.check_consumer(&name).await?;
        return Err(Problem::not_found(format!(
            "consumer {name:?} has not read Kafka yet, so it has no state"
        )));
    };
    let gaps: Vec<_> = sample
        .gaps
        .iter()
        .filter(|gap| gap.consumer == name)
        .collect();
    let body = html! {
        div.title {
            h1 { (printable(&name)) }
            (state_badge(consumer.state))
            div.buttons {
                (pause_control(&visit, &sample.status, Some(&name)))
                @if visit.visitor.acts { a.button href=(Link::to("reprocess").with("consumer", &name)) { "Reprocess" } }
            }
        }
        (notices(&consumer.problems))
        (facts(consumer))
        section {
            h2 { "Instances" }
            @if consumer.instances.is_empty() {
                (empty("None has reported.", html! { "Start the service. If it is running, " a href="checks" { "check" } " its grants." }))
            } @else {
                (table(["Host", "State", "Partitions", "#Lag", "Release", "Reported"], consumer.instances.iter().map(instance_row)))
            }
        }
        section {
            h2 { "Gaps" }
            @if consumer.gaps == 0 {
                (empty("No gap waits for you.", html! { "Offsets that the consumer never read, or cannot read, appear here." }))
            } @else {
                (table(["Partition", "Offsets", "Cause", "Found", "-Actions"], gaps.iter().map(|gap| gap_row(&visit, gap))))
                @if (gaps.len() as i64) < consumer.gaps {
                    p.muted { "It has " (number(consumer.gaps)) " in all. " code { (visit.app.admin.schema().command("gaps list")) } " shows the rest." }
                }
            }
        }
    };
    Ok(screen.show(&visit, body))
}

fn facts(consumer: &ConsumerStatus) -> Markup {
    let name = &consumer.name;
    html! {
        dl.card.facts {
            @if let Some(since) = consumer.since { dt { "In this state since" } dd { (when(since)) } }
            @if let Some(instance) = consumer.instances.first() {
                dt { "Topics" } dd { (long_value(Some(instance.topics.join(", ")), 1000)) }
                dt { "Id source" } dd { (value(Some(&instance.id_source))) }
            }
            dt { "Lag" } dd { (lag(consumer.lag)) }
            dt { "Oldest unfinished" } dd { (oldest(consumer)) }
            dt { "Set aside" } dd { (set_aside(consumer)) }
            dt { "Waiting behind" } dd { (number(consumer.waiting)) }
            @for id in &consumer.reruns {
                dt { "Rerun" } dd { a href=(Link::to("rerun").with("consumer", name).with("id", id)) { (value(Some(id.to_string()))) } }
            }
            dt { "History" } dd { a href=(Link::to("history").with("consumer", name)) { "What operators have done to it" } }
        }
    }
}

fn instance_row(instance: &Instance) -> Markup {
    html! {
        tr {
            td data-label="Host" { (value(Some(&instance.host))) }
            td.text data-label="State" { span {
                (state_badge(instance.state))
                @if let Some(reason) = &instance.reason { br; small { (prose(&sentence(reason))) } }
            } }
            td data-label="Partitions" { (partitions(instance)) }
            td.number data-label="Lag" { (lag(instance.lag)) }
            td data-label="Release" { (printable(&instance.release)) }
            td.short data-label="Reported" { (ago(instance.reported_at)) }
        }
    }
}

/// Each topic once, with its numbers.
fn partitions(instance: &Instance) -> Markup {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (topic, number) in instance
        .partitions
        .iter()
        .filter_map(|name| name.rsplit_once(':'))
    {
        by_topic.entry(topic).or_default().push(number);
    }
    html! {
        div {
            @if by_topic.is_empty() { (maybe(None)) }
            @for (topic, numbers) in by_topic { div { (value(Some(topic))) ": " (printable(numbers.join(", "))) } }
        }
    }
}

fn gap_row(visit: &Visit, gap: &Gap) -> Markup {
    let action = |name| {
        Link::count(name)
            .with("consumer", &gap.consumer)
            .with("ids", gap.id)
    };
    html! {
        tr {
            td data-label="Partition" { (value(Some(format!("{}:{}", gap.topic, gap.partition)))) }
            td data-label="Offsets" { (gap.offsets()) }
            td.text data-label="Cause" { span { (printable(sentence(&gap.explanation()))) @if gap.stopped { " " (badge(Tone::Bad, "stopped here")) } } }
            td.short data-label="Found" { (age(gap.seconds)) " ago" }
            td.actions {
                @if gap.stopped { (button(visit, action("retry-gap"), "Retry")) (button(visit, action("skip-gap"), "Skip")) }
                @else { (button(visit, action("acknowledge-gap"), "Acknowledge")) }
            }
        }
    }
}
