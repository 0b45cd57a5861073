//! What librdkafka reports to a reader: what is harmless stops nothing, and any stop can be ended.

mod groups;

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use oncebox_connect::kafka::{Cluster, Purpose, Scanner, Settings};
use oncebox_harness::{Kafka, Process, TIMEOUT, eventually};
use rdkafka::{
    Message,
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::{
    corruption::{flip_bits, send},
    world::{World, record},
};

/// Fails with every failure, and not only the first.
fn all_of<const N: usize>(results: [(&str, Result<()>); N]) -> Result<()> {
    let describe =
        |(name, result): (&str, Result<()>)| Some(format!("{name}: {:#}", result.err()?));
    let failures: Vec<_> = results.into_iter().filter_map(describe).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// A consumer that bypasses the slow proxy.
fn nearby(world: &World<'_>, arguments: &[&str]) -> Result<Process> {
    let direct = ["-X", "bootstrap.servers", world.kafka.direct_brokers()];
    world.service(&[&direct, arguments].concat())
}

/// Compaction leaves each of these producers but the last two a segment that holds one empty batch.
async fn compact(world: &World<'_>, producers: usize) -> Result<()> {
    let set = |name, value| world.kafka.alter_topic(&world.topic, name, value);
    set("segment.bytes", "1048576").await?;
    let produce = |value| world.produce([record("k0", value).header("filler", vec![0; 700_000])]);
    // A new producer is slow to start, and only the order of those that remain matters.
    try_join_all((0..producers - 2).map(produce)).await?;
    produce(producers - 2).await?;
    produce(producers - 1).await?;
    set("cleanup.policy", "compact").await?;
    eventually("the log is compacted", || async {
        Ok(world.kafka.read_committed(&world.topic).await?.len() == 2)
    })
    .await
}

/// Another consumer of the empty topic, which is stopped at its start.
async fn stopped_reader_of<'k>(other: &World<'k>) -> Result<World<'k>> {
    let mut world = World::on_kafka(other.kafka, 1).await?;
    world.topic.clone_from(&other.topic);
    let service = nearby(&world, &[])?;
    service.wait_for_log("partition assigned").await?;
    service.terminate().await?;
    let stop =
        "insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset)
        select consumer, topic, partition, topic_id, 'corrupt', 0 from oncebox.inbox_offsets";
    world.db.execute(stop).await?;
    Ok(world)
}

/// Waits until the group has committed `end`, and fails as soon as a partition stops after `stops` others.
async fn gets_to(end: i64, world: &World<'_>, service: &Process, stops: usize) -> Result<()> {
    let stopped_anew = || service.log().matches("stopped at a corrupt").count() > stops;
    let is_over = || async { Ok(stopped_anew() || world.committed().await? == end) };
    service.wait_until("it is done or stopped", is_over).await?;
    ensure!(!stopped_anew(), "{}", service.log_tail());
    Ok(())
}

async fn reads_the_last_two(
    of: i64,
    world: &World<'_>,
    service: &Process,
    stops: usize,
) -> Result<()> {
    gets_to(of, world, service, stops).await?;
    let (values, gaps) = (
        world.db.values("k0").await?,
        world.db.count("oncebox.inbox_gaps").await?,
    );
    let expected = [of - 2, of - 1].map(|value| value.to_string());
    ensure!(values == expected && gaps == 0, "{values:?}, {gaps} gaps");
    Ok(())
}

async fn empty_batches_stop_nothing(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let (retried, skipped) =
        tokio::try_join!(stopped_reader_of(&world), stopped_reader_of(&world))?;
    compact(&world, 16).await?;
    let services = [
        nearby(&world, &[])?,
        nearby(&retried, &[])?,
        nearby(&skipped, &[])?,
    ];
    for (world, service, order) in [
        (&retried, &services[1], "gaps retry 1"),
        (&skipped, &services[2], "gaps skip 1 --reason stuck"),
    ] {
        service.wait_for_log("stopped at a corrupt").await?;
        world.oncebox(order).await?;
    }
    reads_the_last_two(16, &world, &services[0], 0).await?;
    reads_the_last_two(16, &retried, &services[1], 1).await?;
    reads_the_last_two(16, &skipped, &services[2], 1).await
}

/// The scanner serves reruns, `trace`, `audit` and the relay's marker.
fn scan(brokers: &str, topic: &str) -> Result<Vec<i64>> {
    let mut settings = Settings::new(Purpose::Consumer);
    settings.set("bootstrap.servers", brokers);
    let cluster = Cluster::connect(&settings, Duration::from_secs(6))?;
    let (scanner, mut offsets) = (Scanner::open(&cluster)?, Vec::new());
    scanner.read(&scanner.whole(topic, 0)?, |record| {
        offsets.push(record.offset());
        true
    })?;
    Ok(offsets)
}

/// Each empty batch takes a fetch, so that no record comes for longer than any reader's patience.
async fn a_long_run_of_empty_batches_from_afar_stops_nothing(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let skipped = stopped_reader_of(&world).await?;
    compact(&world, 30).await?;
    skipped.oncebox("gaps skip 1 --reason stuck").await?;
    let services = [world.service(&[])?, skipped.service(&[])?];
    let (brokers, topic) = (kafka.brokers(), world.topic.clone());
    let scanned = tokio::task::spawn_blocking(move || scan(&brokers, &topic)).await?;
    let is_whole = |offsets| {
        (offsets == [28, 29])
            .then_some(())
            .context("it missed records")
    };
    let skips_nothing = async {
        services[1].wait_for_log("is read again").await?;
        ensure!(
            services[1]
                .log()
                .lines()
                .any(|line| line.contains("is read again") && line.ends_with("offset=0"))
        );
        Ok(())
    };
    all_of([
        ("scanner", scanned.and_then(is_whole)),
        (
            "consumer",
            reads_the_last_two(30, &world, &services[0], 0).await,
        ),
        ("skip", skips_nothing.await),
    ])
}

/// The consumer is given nothing of an aborted batch, and so stops before it.
async fn damage_behind_an_aborted_batch_is_skipped(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let mut config = kafka.client_config();
    let producer: BaseProducer = config.set("transactional.id", &world.topic).create()?;
    producer.init_transactions(TIMEOUT)?;
    producer.begin_transaction()?;
    for value in ["sound", "damaged"] {
        send(&producer, &world, 0, value)?;
        producer.flush(TIMEOUT)?;
    }
    let file = kafka.first_segment(0, &world.topic, 0)?;
    let damaged = fs::metadata(&file)?.len() - 8;
    producer.abort_transaction(TIMEOUT)?;
    world.produce([record("k0", "after")]).await?;
    flip_bits(file, damaged, 1)?;

    let service = nearby(&world, &[])?;
    service.wait_for_log("stopped at a corrupt").await?;
    world.oncebox("gaps skip 1 --reason lost").await?;
    gets_to(4, &world, &service, 1).await?;
    ensure!(world.db.values("k0").await? == ["after"]);
    let skipped = "oncebox.inbox_gaps where (first_offset, end_offset) = (0, 3)";
    ensure!(world.db.count(skipped).await? == 1);
    Ok(())
}

/// In a batch's length, its format, its checksum and its last offset.
async fn each_kind_of_damage_is_skipped(kafka: &Kafka) -> Result<()> {
    let damages = [(8, 0x80), (11, 1), (16, 1), (17, 1), (26, 1)];
    let partitions = 0..damages.len() as i32;
    let world = World::on_kafka(kafka, partitions.end).await?;
    let producer: BaseProducer = kafka.client_config().set("linger.ms", "100000").create()?;
    for values in [0..4, 4..5, 5..6] {
        for partition in partitions.clone() {
            for value in values.clone() {
                // Large enough for the broker to index the second batch.
                send(&producer, &world, partition, &format!("{value:0500}"))?;
            }
        }
        producer.flush(TIMEOUT)?;
    }
    for (partition, (byte, bits)) in partitions.clone().zip(damages) {
        flip_bits(kafka.first_segment(0, &world.topic, partition)?, byte, bits)?;
    }
    let service = nearby(&world, &[])?;
    world
        .db
        .wait_for(partitions.end.into(), "oncebox.inbox_gaps")
        .await?;
    let orders: Vec<_> = (1..=partitions.end)
        .map(|gap| format!("gaps skip {gap} --reason lost"))
        .collect();
    try_join_all(orders.iter().map(|order| world.oncebox(order))).await?;
    let records = 6 * i64::from(partitions.end);
    gets_to(records, &world, &service, damages.len()).await?;
    let skipped = "select sum(end_offset - first_offset)::bigint from oncebox.inbox_gaps";
    let (skipped, handled) = (
        world.db.number(skipped).await?,
        world.db.count("effects").await?,
    );
    ensure!(
        (skipped, handled) == (records - 10, 10),
        "{skipped} skipped, {handled} handled"
    );
    Ok(())
}

/// librdkafka has the same error for it as for a batch that is garbled.
async fn a_batch_that_unpacks_beyond_the_limit_names_it(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let mut config = kafka.client_config();
    config.set("compression.type", "zstd");
    let producer: BaseProducer = config.set("message.max.bytes", "9000000").create()?;
    let (payload, id) = (
        "x".repeat(4_000_000),
        Header {
            key: "id",
            value: Some("1"),
        },
    );
    let headers = OwnedHeaders::new().insert(id);
    let large = BaseRecord::to(&world.topic)
        .key("k0")
        .payload(&payload)
        .headers(headers);
    producer.send(large).map_err(|(error, _)| error)?;
    producer.flush(TIMEOUT)?;

    let service = nearby(&world, &["-X", "receive.message.max.bytes", "3000000"])?;
    service.wait_for_log("stopped at a corrupt").await?;
    ensure!(
        service.log().contains("raise receive.message.max.bytes"),
        "{}",
        service.log_tail()
    );
    service.terminate().await?;
    world.oncebox("gaps retry 1").await?;
    gets_to(1, &world, &nearby(&world, &[])?, 0).await?;
    ensure!(world.db.count("effects").await? == 1);
    Ok(())
}

#[tokio::test]
async fn sound_records_stop_no_reader_and_every_stop_can_be_ended() -> Result<()> {
    let kafka = Kafka::builder()
        .proxied()
        .property("broker.session.timeout.ms", "60000")
        .property("log.cleaner.backoff.ms", "200")
        .start()
        .await?;
    kafka.proxy(0)?.delay(Duration::from_millis(120));
    let results = tokio::join!(
        empty_batches_stop_nothing(&kafka),
        a_long_run_of_empty_batches_from_afar_stops_nothing(&kafka),
        damage_behind_an_aborted_batch_is_skipped(&kafka),
        each_kind_of_damage_is_skipped(&kafka),
        a_batch_that_unpacks_beyond_the_limit_names_it(&kafka),
    );
    all_of([
        ("empty batches", results.0),
        ("from afar", results.1),
        ("behind an aborted batch", results.2),
        ("each kind of damage", results.3),
        ("beyond the limit", results.4),
    ])
}
