//! Metrics and traces.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use metrics_exporter_prometheus::PrometheusBuilder;
use oncebox_harness::eventually;
use oncebox_inbox::Selection;
use oncebox_outbox::{Event, Outbox};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use tracing_subscriber::layer::SubscriberExt;

use crate::{
    script,
    world::{Running, World, numbered, record},
};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

#[derive(Clone, Debug, Default)]
struct Spans(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Spans {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

#[tokio::test]
async fn every_attempt_continues_the_trace_of_its_message() -> Result<()> {
    let spans = Spans::default();
    let provider = SdkTracerProvider::builder()
        .with_simple_exporter(spans.clone())
        .build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    // Global, since a callsite that another thread meets first can stay disabled for a local one.
    let ours = std::thread::current().id();
    let only_ours = tracing_subscriber::filter::dynamic_filter_fn(move |_, _| {
        std::thread::current().id() == ours
    });
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry()
            .with(tracing_subscriber::Layer::with_filter(layer, only_ours)),
    )?;

    let world = World::new(1).await?;
    world
        .produce([record("k", 1)
            .header("do", "fail")
            .header("traceparent", format!("00-{TRACE}-{PARENT}-01"))])
        .await?;
    let consumer = Running::start(world.consumer().build(async |tx, message| {
        Outbox::new().stage(tx, Event::new("out", "")).await?;
        script::handle(tx, message).await
    })?);
    world.wait_for_commit(1).await?;
    world.db.mend().await?;
    world.db.inbox().retry(&Selection::all()).await?;
    world.db.wait_for(1, "effects").await?;
    consumer.stop().await?;

    let mut attempts = spans.0.lock().unwrap().clone();
    attempts.retain(|span| span.name == "oncebox.handle");
    assert_eq!(attempts.len(), 3 + 1);
    for span in &attempts {
        assert_eq!(
            [
                span.span_context.trace_id().to_string(),
                span.parent_span_id.to_string()
            ],
            [TRACE, PARENT]
        );
    }
    let mut client = world.db.database.connect().await?;
    let staged = Outbox::new().staged(&client.transaction().await?).await?;
    let onward = format!("00-{TRACE}-{}-01", attempts[3].span_context.span_id());
    assert_eq!(staged[0].header("traceparent"), Some(onward.as_bytes()));
    a_batch_is_linked_to_its_traces(&spans).await?;
    each_message_in_a_shared_transaction_passes_on_its_own_trace().await
}

async fn each_message_in_a_shared_transaction_passes_on_its_own_trace() -> Result<()> {
    let world = World::new(1).await?;
    let trace = |number: usize| format!("00-{:032x}-", number + 1);
    let traced = numbered(1, 0..50).enumerate();
    world
        .produce(traced.map(|(number, record)| {
            record.header("traceparent", format!("{}{PARENT}-01", trace(number)))
        }))
        .await?;
    let consumer = Running::start(world.consumer().share_transactions(50).build(
        async |tx, _| {
            Outbox::new().stage(tx, Event::new("out", "")).await?;
            Ok(())
        },
    )?);
    world.wait_for_commit(50).await?;
    consumer.stop().await?;
    let transactions = "select count(distinct xmin::text) from oncebox.outbox";
    assert!(world.db.number(transactions).await? < 50);
    let mut client = world.db.database.connect().await?;
    let staged = Outbox::new().staged(&client.transaction().await?).await?;
    assert_eq!(staged.len(), 50);
    for (number, event) in staged.iter().enumerate() {
        let onward = event.header("traceparent").unwrap_or_default();
        assert!(onward.starts_with(trace(number).as_bytes()), "{number}");
    }
    Ok(())
}

async fn a_batch_is_linked_to_its_traces(spans: &Spans) -> Result<()> {
    let world = World::new(1).await?;
    let traced = numbered(1, 0..50)
        .map(|record| record.header("traceparent", format!("00-{TRACE}-{PARENT}-01")));
    world.produce(traced).await?;
    let consumer = Running::start(world.consumer().build_batch(50, script::handle_all)?);
    world.wait_for_commit(50).await?;
    consumer.stop().await?;
    let spans = spans.0.lock().unwrap();
    let batch = spans
        .iter()
        .find(|span| span.name == "oncebox.handle_batch")
        .context("a batch's span")?;
    assert!(
        batch.links.len() > 1
            && batch
                .links
                .iter()
                .all(|link| link.span_context.trace_id().to_string() == TRACE)
    );
    Ok(())
}

#[tokio::test]
async fn metrics_count_outcomes_errors_lag_and_set_aside_messages() -> Result<()> {
    let recorder = PrometheusBuilder::new().build_recorder();
    let scrape = recorder.handle();
    // Global, since lag is reported from the consumer's own thread.
    metrics::set_global_recorder(recorder)?;

    let world = World::new(1).await?;
    world
        .produce([
            record("a", 1),
            record("a", 1),
            record("b", 1).header("do", "fail"),
            record("b", 2),
        ])
        .await?;
    world
        .produce([record("c", 1).header("do", "wait"), record("c", 2)])
        .await?;
    let consumer = Running::start(
        world
            .consumer()
            .handler_timeout(oncebox_harness::TIMEOUT)
            .build(script::handle)?,
    );
    let (name, topic) = (&world.db.name, &world.topic);
    for (metric, labels, value) in [
        ("messages_total", r#",outcome="processed""#.to_owned(), 1),
        ("messages_total", r#",outcome="duplicate""#.to_owned(), 1),
        ("messages_total", r#",outcome="failed""#.to_owned(), 1),
        ("messages_total", r#",outcome="held""#.to_owned(), 1),
        ("errors_total", r#",kind="handler""#.to_owned(), 3),
        ("messages_total", r#",outcome="in_doubt""#.to_owned(), 0),
        ("errors_total", r#",kind="setup""#.to_owned(), 0),
        ("handler_seconds_count", String::new(), 4),
        ("lag", format!(r#",topic="{topic}",partition="0""#), 2),
        ("lag_known", String::new(), 1),
        ("set_aside", r#",state="failed""#.to_owned(), 1),
        ("set_aside", r#",state="waiting""#.to_owned(), 1),
    ] {
        let line = format!("oncebox_inbox_{metric}{{consumer=\"{name}\"{labels}}} {value}\n");
        eventually(&line, || async { Ok(scrape.render().contains(&line)) }).await?;
    }
    world.db.mend().await?;
    consumer.stop().await
}
