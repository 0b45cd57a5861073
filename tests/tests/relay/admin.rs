//! The crate `oncebox-admin`, used as a service would: without the command.

use std::sync::mpsc;

use anyhow::{Context, Result};
use oncebox_admin::{
    Action, Admin, CheckOptions, ErrorKind, FailureState, Filter, GapCause, OutcomeState,
    TraceQuery,
};
use oncebox_harness::eventually;
use oncebox_relay::Relay;

use crate::rig::{Rig, noise};

fn kind<T>(result: Result<T, oncebox_admin::Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Spawning shows that every future is `Send`.
#[tokio::test]
async fn an_outbox_is_set_up_inspected_and_repaired_through_typed_calls() -> Result<()> {
    tokio::spawn(repair_an_outbox()).await?
}

async fn repair_an_outbox() -> Result<()> {
    let rig = Rig::unmigrated().await?;
    let (url, brokers) = (rig.database.url(), rig.kafka.brokers());
    let admin = Admin::builder(&url).brokers(&brokers).build()?;
    assert_eq!(kind(admin.status().await), Some(ErrorKind::Schema));
    assert!(!admin.migrate().await?.is_empty());

    let topic = rig.kafka.topic(1).await?;
    let report = admin
        .check(CheckOptions::default().topic("no-such-topic"))
        .await?;
    let failed = report.failures().find(|check| check.name == "topic");
    assert!(failed.is_some_and(|check| check.message.starts_with("no-such-topic")));

    let too_large = noise(2_000_000);
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'big', {too_large})"
    ))
    .await?;
    rig.stage(&topic, 0..10).await?;
    assert!(admin.pause().await?.changed);
    let status = admin.status().await?;
    assert!(status.relay.paused_seconds.is_some());
    assert_eq!(
        (&status.pending[0].topic, status.pending[0].events),
        (&topic, 11)
    );
    assert!(admin.resume().await?);

    let relay = Relay::builder(&url, &brokers).keep_published(std::time::Duration::from_secs(3600));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let relay = tokio::spawn(relay.build()?.run(stopped));
    rig.until("(select count(*) from oncebox.outbox_published) = 10")
        .await?;
    let held = admin.failures(Filter::default()).await?;
    assert_eq!((held.items.len(), held.more), (1, false));
    let id = held.items[0]
        .id
        .context("an event is held, not its topic")?;
    let event = admin.failure(None, &id.to_string()).await?;
    assert_eq!(event.summary.state, FailureState::Held);
    assert_eq!(event.summary.key.as_deref(), Some(&b"big"[..]));
    assert!(
        event
            .contents
            .payload
            .is_some_and(|payload| payload.len() >= 1_000_000)
    );
    let (operator, by_id) = (admin.because("too large"), Filter::default().ids([id]));
    let outcome = operator.act(Action::Discard, by_id.clone(), drop).await?;
    assert_eq!((outcome.state, outcome.count), (OutcomeState::Done, 1));
    let again = admin.plan(Action::Discard, by_id, drop).await;
    assert_eq!(kind(again), Some(ErrorKind::NotFound));

    let everything = admin.plan(Action::Replay, Filter::default(), drop).await;
    assert_eq!(kind(everything), Some(ErrorKind::Invalid));
    let filter = Filter::default().topic(&topic);
    let plan = admin.plan(Action::Replay, filter, drop).await?;
    let mut steps = Vec::new();
    assert_eq!(
        admin
            .replay(&plan, |step| steps.push((step.done, step.total)))
            .await?,
        10
    );
    assert_eq!(steps, [(0, 10), (10, 10)]);
    rig.published(&topic, 20).await?;
    drop(stop);
    relay.await??;

    let (send, steps) = mpsc::channel();
    let audit = admin
        .audit(&topic, move |step| _ = send.send(step.done))
        .await?;
    assert_eq!(
        (audit.records, audit.duplicated.count, audit.problems()),
        (20, 10, 10)
    );
    assert!(steps.try_iter().last() >= Some(20));
    Ok(())
}

#[tokio::test]
async fn a_consumer_is_repaired_without_kafka_and_after_a_lost_connection() -> Result<()> {
    tokio::spawn(repair_a_consumer()).await?
}

async fn repair_a_consumer() -> Result<()> {
    let rig = Rig::new().await?;
    let admin = Admin::builder(&rig.database.url()).build()?;
    assert_eq!(
        kind(admin.audit("orders", drop).await),
        Some(ErrorKind::Settings)
    );
    rig.sql(
        "insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
         select 'billing', int4send(n), int4send(n), true, 'failed', 1, 'orders', 0, n, '' from generate_series(1, 3) n;
         insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset, end_offset)
         values ('billing', 'orders', 0, gen_random_uuid(), 'deleted', 5, 9),
                ('billing', 'orders', 1, gen_random_uuid(), 'corrupt', 7, null)",
    )
    .await?;

    assert_eq!(admin.consumers_with_failures().await?, ["billing"]);
    let (operator, billing) = (admin.because("seen"), || {
        Filter::default().consumer("billing")
    });
    let act = async |action, filter| operator.act(action, filter, drop).await;
    let page = admin.failures(billing().limit(2)).await?;
    assert_eq!((page.items.len(), page.more), (2, true));
    let first = admin
        .plan(Action::Discard, billing().ids([1]), drop)
        .await?;
    assert_eq!(
        kind(admin.because(" ").run(&first, drop).await),
        Some(ErrorKind::Invalid)
    );
    assert_eq!(operator.run(&first, drop).await?.count, 1);
    let discarded = admin.failure(Some("billing"), "1").await?;
    assert_eq!(discarded.summary.state, FailureState::Discarded);
    // A condition that does not apply must not be ignored, and no ids must not mean all.
    for wider in [billing().name_prefix("a"), billing().ids([0; 0]), billing()] {
        assert_eq!(
            kind(act(Action::Discard, wider).await),
            Some(ErrorKind::Invalid)
        );
    }
    assert_eq!(
        act(Action::Retry, billing().topic("orders")).await?.count,
        2
    );
    assert_eq!(admin.history(Default::default()).await?.items.len(), 2);
    let trace = admin.trace(TraceQuery::id("none"), drop).await?;
    assert!(trace.events.is_empty() && trace.not_searched.iter().any(|n| n.contains("brokers")));
    let rerun = act(Action::REPROCESS, billing().all(true)).await;
    assert_eq!(kind(rerun), Some(ErrorKind::Invalid));
    assert_eq!(admin.prune("billing").await?.ids, 0);
    assert_eq!(
        kind(admin.forget_topic("billing", "other").await),
        Some(ErrorKind::NotFound)
    );

    let listed = admin.gaps().list(billing()).await?.gaps;
    let causes: Vec<_> = listed.iter().map(|gap| &gap.cause).collect();
    assert_eq!(causes, [&GapCause::Corrupt, &GapCause::Deleted]);
    let gap = |place: usize| billing().ids([listed[place].id]);
    assert_eq!(
        kind(act(Action::SkipGaps, gap(1)).await),
        Some(ErrorKind::Invalid)
    );
    assert_eq!(act(Action::AcknowledgeGaps, gap(1)).await?.count, 1);
    assert_eq!(act(Action::RetryGaps, gap(0)).await?.count, 1);

    let others = crate::rig::FROM_OTHER_SESSIONS;
    assert!(
        rig.value::<i64>(&format!("select count(pg_terminate_backend(pid)) {others}"))
            .await?
            > 0
    );
    rig.until(&format!("count(*) = 0 {others}")).await?;
    eventually("a new connection", || async {
        Ok(admin.status().await.is_ok())
    })
    .await?;
    assert_eq!(admin.status().await?.gaps.count, 0);
    Ok(())
}
