//! A broker loses the end of its logs while another one stays up, so that no session ends.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use oncebox_connect::kafka::{Cluster, Scanner, Settings};
use oncebox_harness::{Kafka, TIMEOUT, eventually};
use rdkafka::{
    Message,
    admin::{AdminOptions, NewTopic, TopicReplication},
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    restores::{BACK_UP, RESTORE},
    script,
    world::{Running, World},
};

const BROKER: usize = 1;

async fn world(kafka: &Kafka) -> Result<World<'_>> {
    let mut world = World::on_kafka(kafka, 1).await?;
    world.topic = kafka.topic_name();
    let replicas = TopicReplication::Variable(&[&[BROKER as i32]]);
    let topic = NewTopic::new(&world.topic, 1, replicas);
    let admin = kafka.admin()?;
    admin.create_topics([&topic], &AdminOptions::new()).await?;
    Ok(world)
}

/// Sends compressed batches of 100.
async fn send(world: &World<'_>, values: Range<usize>) -> Result<()> {
    let (mut config, topic) = (world.kafka.client_config(), world.topic.clone());
    let producer: BaseProducer = config
        .set("compression.type", "zstd")
        .set("enable.idempotence", "true")
        .set("linger.ms", "100000")
        .set("batch.num.messages", "100")
        .create()?;
    tokio::task::spawn_blocking(move || {
        for id in values.map(|value| value.to_string()) {
            let (key, value) = ("id", Some(&id));
            let record = BaseRecord::to(&topic).partition(0).key("k0").payload(&id);
            let record = record.headers(OwnedHeaders::new().insert(Header { key, value }));
            producer.send(record).map_err(|(error, _)| error)?;
        }
        Ok(producer.flush(TIMEOUT)?)
    })
    .await?
}

/// Slow, but not so slow that the partition is paused, which would empty librdkafka's queue.
fn start_slowly(world: &World<'_>, hurry: &Arc<AtomicBool>) -> Result<Running> {
    let hurry = hurry.clone();
    let builder = world.consumer().buffer(20, 1 << 20);
    let builder = builder.kafka_setting("session.timeout.ms", "200000");
    Ok(Running::start(builder.build(
        async move |tx, message| {
            if !hurry.load(Relaxed) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            script::handle(tx, message).await
        },
    )?))
}

/// Reads 2000 offsets as `trace`, `audit`, reruns and the relay's recovery do. Each waits to be received.
fn scan(world: &World<'_>) -> (mpsc::Receiver<i64>, JoinHandle<Result<()>>) {
    let (brokers, topic) = (world.kafka.brokers(), world.topic.clone());
    let (sender, offsets) = mpsc::channel(1);
    let task = tokio::task::spawn_blocking(move || {
        let mut settings = Settings::default();
        settings.set("bootstrap.servers", &brokers);
        let cluster = Cluster::connect(&settings, TIMEOUT)?;
        let scanner = Scanner::open(&cluster)?;
        let mut span = scanner.whole(&topic, 0)?;
        span.offsets = 0..2000;
        scanner.read(&span, |record| {
            sender.blocking_send(record.offset()).is_ok()
        })?;
        Ok(())
    });
    (offsets, task)
}

/// Waits until the values in these ranges, and no others, have been handled in order.
async fn has_handled(world: &World<'_>, ranges: [Range<usize>; 2], gap: &str) -> Result<()> {
    let expected: Vec<_> = (ranges.into_iter().flatten().map(|n| n.to_string())).collect();
    let last = expected.last().context("no values")?;
    let effect = format!("effects where value = '{last}'");
    world.db.wait_for(1, &effect).await?;
    let values = world.db.values("k0").await?;
    let (handled, all) = (values.len(), expected.len());
    ensure!(values == expected, "{handled} are handled, not {all}");
    world.db.wait_for_gaps(&[gap]).await
}

async fn is_redone_after_a_restore(world: &World<'_>, values: Range<usize>) -> Result<()> {
    let last = format!("effects where value = '{}'", values.end - 1);
    send(world, values.clone()).await?;
    for _ in 0..2 {
        let consumer = world.start()?;
        world.db.wait_for(1, &last).await?;
        consumer.stop().await?;
        let handled = world.db.count("effects where value like '2___'").await?;
        assert_eq!(handled, values.len() as i64);
        world.db.execute(RESTORE).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_truncation_costs_only_what_kafka_has_lost() -> Result<()> {
    let kafka = &Kafka::builder().brokers(2).start().await?;
    let worlds = try_join_all((0..10).map(|_| world(kafka))).await?;
    let ([rerun, late, shorter], worlds) = worlds.split_first_chunk().context("no worlds")?;
    let [idle, short, regrown, away, away_regrown, expired, restored] = worlds else {
        unreachable!()
    };

    try_join_all([expired, restored, rerun, shorter].map(async |world| {
        send(world, 0..200).await?;
        world.consume_until(200).await?;
        world.db.execute(BACK_UP).await
    }))
    .await?;
    send(restored, 200..300).await?;
    restored.consume_until(300).await?;
    restored.db.execute(RESTORE).await?;
    // This consumer begins above the cut, and its backup is older than that.
    late.db.execute(BACK_UP).await?;
    send(late, 0..300).await?;
    late.reset_group(200).await?;
    late.consume_until(300).await?;
    let (admin, options) = (kafka.admin()?, AdminOptions::new());
    eventually("the group is deleted", || async {
        let results = admin.delete_groups(&[&expired.db.name], &options).await?;
        Ok(results.iter().all(Result::is_ok))
    })
    .await?;

    let hurry = Arc::default();
    let behind = [idle, short, regrown, away, away_regrown];
    let mut consumers = try_join_all(behind.map(async |world| {
        send(world, 0..2000).await?;
        let consumer = start_slowly(world, &hurry)?;
        let has_seen_end = "oncebox.inbox_instance where lag > 1000";
        world.db.wait_for(1, has_seen_end).await?;
        anyhow::Ok(consumer)
    }))
    .await?;
    try_join_all(consumers.drain(3..).map(Running::stop)).await?;
    let (mut scanned, scanner) = scan(regrown);
    assert_eq!(scanned.recv().await, Some(0));

    kafka.stop_for_recovery(BROKER).await?;
    let ahead = [expired, restored, rerun, late, shorter];
    for (worlds, offset) in [(&behind[..], 1900), (&ahead, 100)] {
        for world in worlds {
            let cut = kafka.cut_log(BROKER, &world.topic, 0, offset)?;
            assert_eq!(cut, Some(offset));
        }
    }
    kafka.restart(BROKER).await?;
    tokio::try_join!(
        send(short, 2000..2010),
        try_join_all([regrown, away_regrown, expired, restored].map(|w| send(w, 2000..2300)))
    )?;
    short.db.wait_for(1, "oncebox.inbox_gaps").await?;
    hurry.store(true, Relaxed);
    for world in [away, away_regrown, expired, restored] {
        // Reading from the beginning would then handle the records again.
        world.db.execute("delete from oncebox.inbox").await?;
        consumers.push(world.start()?);
    }
    let forecast = rerun
        .json("reprocess --consumer NAME --all --dry-run")
        .await?;
    let asked = rerun.json("reprocess --consumer NAME --all").await?;
    consumers.push(rerun.start()?);
    let id = asked["id"].as_str().context("the rerun has no id")?;
    for report in [forecast, rerun.reprocess(&format!("--resume {id}")).await?] {
        let (messages, gone) = (&report["messages"], &report["gone"][0]["offsets"]);
        ensure!(*messages == 100 && *gone == 100, "{report}");
    }

    let (unread, read) = ("0 truncated 1900..2000", "0 truncated 200..");
    let cases = [
        ("idle", idle, [0..1900, 0..0], unread),
        ("short", short, [0..1900, 2000..2010], unread),
        ("regrown", regrown, [0..1900, 2000..2300], unread),
        ("away", away, [0..1900, 0..0], unread),
        ("away, regrown", away_regrown, [0..1900, 2000..2300], unread),
        ("expired", expired, [0..200, 2000..2300], read),
        ("restored", restored, [0..200, 2000..2300], read),
    ];
    let outcomes = join_all(cases.map(async |(name, world, ranges, gap)| {
        let outcome = has_handled(world, ranges, gap).await;
        outcome.err().map(|error| format!("{name}: {error:#}"))
    }));
    let failures: Vec<_> = outcomes.await.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "{failures:#?}");

    // The shorter log ends below the backup's offset, and so does the group's.
    tokio::try_join!(
        is_redone_after_a_restore(late, 2000..2300),
        is_redone_after_a_restore(shorter, 2000..2050)
    )?;

    for offset in 1..2000 {
        assert_eq!(scanned.recv().await, Some(offset));
    }
    scanner.await??;
    try_join_all(consumers.into_iter().map(Running::stop)).await?;
    Ok(())
}
