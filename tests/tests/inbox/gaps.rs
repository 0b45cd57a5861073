//! Records that Kafka deletes before the consumer has read them.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Process, TIMEOUT, eventually, free_port, run, unique_name};
use rdkafka::{
    admin::{AdminOptions, NewPartitions},
    producer::{FutureProducer, FutureRecord, Producer},
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    script,
    world::{Running, World, numbered, record},
};

#[tokio::test]
async fn what_is_deleted_during_a_stop_is_shown_until_it_is_acknowledged() -> Result<()> {
    let world = World::new(1).await?;
    let db = &world.db;
    // What was gone before the first start is no gap.
    world.produce(numbered(1, 0..10)).await?;
    world.delete_records_below(2).await?;
    world.consume_until(10).await?;
    world.produce(numbered(1, 10..30)).await?;
    world.delete_records_below(25).await?;
    world.consume_until(30).await?;
    // Nothing follows these.
    world.produce(numbered(1, 30..40)).await?;
    world.delete_records_below(40).await?;
    world.consume_until(40).await?;
    // Nor are handled records a gap, when the group is sent back to them.
    world.reset_group(0).await?;
    world.consume_until(40).await?;

    assert_eq!(db.count("effects").await?, 13);
    assert_eq!(db.gaps().await?, ["0 deleted 10..25", "0 deleted 30..40"]);
    let status = db.status().await?;
    let newest = &status["gaps"][0];
    assert_eq!(
        [&status["gap_count"], &newest["consumer"], &newest["topic"]],
        [&json!(2), &json!(db.name), &json!(world.topic)]
    );
    let text = run(db.cli(&["status"])).await?;
    for part in ["10 to 24", "deleted before they were read", "gaps ack 2"] {
        assert!(text.contains(part), "{text}");
    }

    for (arguments, cause) in [
        (
            &["ack", "1", "7", "--reason", "typo"][..],
            "no open gap has the id 7",
        ),
        (
            &["ack", "1", "--reason", "typo", "--consumer", "other"],
            "no consumer is called",
        ),
        (
            &["ack", "--topic", "other", "--reason", "typo"],
            "no open gap matches",
        ),
        (&["skip", "1", "--reason", "typo"], "stops no partition"),
    ] {
        let error = run(db.cli(&[&["gaps"], arguments].concat()))
            .await
            .unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
    run(db.cli(&["gaps", "ack", "1", "--reason", "sent \x1b[2J again"])).await?;
    assert_eq!(db.gaps().await?, ["0 deleted 30..40"]);
    run(db.cli(&[
        "gaps",
        "ack",
        "--topic",
        &world.topic,
        "--reason",
        "test data",
    ]))
    .await?;
    assert!(!run(db.cli(&["status"])).await?.contains("GAP"));
    let all = run(db.cli(&["gaps", "list", "--all"])).await?;
    assert!(
        all.contains("sent \\u{1b}[2J again") && all.contains("test data"),
        "{all}"
    );
    Ok(())
}

#[tokio::test]
async fn of_what_is_deleted_under_a_slow_consumer_only_the_unread_part_is_a_gap() -> Result<()> {
    let world = World::new(1).await?;
    world
        .produce([record("k0", 0).header("do", "wait")])
        .await?;
    world.produce(numbered(1, 1..100)).await?;
    let consumer = world
        .consumer()
        .buffer(20, 1 << 20)
        .handler_timeout(TIMEOUT);
    let consumer = Running::start(consumer.build(script::handle)?);
    world.db.wait_for_tries(1).await?;
    world.delete_records_below(60).await?;
    // The buffer takes ten of one partition.
    world.db.wait_for_gaps(&["0 deleted 10..60"]).await?;
    world.db.mend().await?;
    world.wait_for_commit(100).await?;
    let handled: Vec<_> = (0..10).chain(60..100).map(|n| n.to_string()).collect();
    assert_eq!(world.db.values("k0").await?, handled);
    assert_eq!(world.db.gaps().await?, ["0 deleted 10..60"]);
    consumer.stop().await
}

#[tokio::test]
async fn the_deleted_start_of_a_partition_that_was_added_later_is_a_gap() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..1)).await?;
    world.consume_until(1).await?;
    let (admin, options) = (world.kafka.admin()?, AdminOptions::new());
    let more = NewPartitions::new(&world.topic, 2);
    admin.create_partitions([&more], &options).await?;
    let served = || async { Ok(world.kafka.leaders(&world.topic).await?.len() == 2) };
    eventually("the partition is there", served).await?;
    world
        .produce(numbered(1, 1..6).map(|r| r.partition(1)))
        .await?;
    let mut list = rdkafka::TopicPartitionList::new();
    list.add_partition_offset(&world.topic, 1, rdkafka::Offset::Offset(3))?;
    admin.delete_records(&list, &options).await?;
    let consumer = world.start()?;
    world.db.wait_for_gaps(&["1 deleted 0..3"]).await?;
    consumer.stop().await
}

#[tokio::test]
async fn markers_and_aborted_records_are_no_gap_even_once_they_are_deleted() -> Result<()> {
    let world = World::new(1).await?;
    let mut config = world.kafka.client_config();
    let producer: FutureProducer = config.set("transactional.id", unique_name("tx")).create()?;
    producer.init_transactions(TIMEOUT)?;
    let transaction = async |commit: bool| {
        producer.begin_transaction()?;
        for _ in 0..3 {
            let record = FutureRecord::to(&world.topic).key("k").payload("v");
            producer
                .send(record, Duration::ZERO)
                .await
                .map_err(|(error, _)| error)?;
        }
        match commit {
            true => producer.commit_transaction(TIMEOUT)?,
            false => producer.abort_transaction(TIMEOUT)?,
        }
        anyhow::Ok(())
    };
    let consume = async |committed| {
        let consumer = world.consumer().id(oncebox_inbox::IdSource::position());
        let consumer = Running::start(consumer.build(script::handle)?);
        world.wait_for_commit(committed).await?;
        consumer.stop().await
    };
    for commit in [true, false, true, false] {
        transaction(commit).await?;
    }
    consume(16).await?;
    world.delete_records_below(16).await?;
    for commit in [false, true] {
        transaction(commit).await?;
    }
    consume(24).await?;
    assert_eq!(world.db.count("effects").await?, 9);
    assert_eq!(world.db.gaps().await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_metric_counts_the_gaps_that_are_not_acknowledged() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..1)).await?;
    world.consume_until(1).await?;
    world.produce(numbered(1, 1..5)).await?;
    world.delete_records_below(3).await?;
    world.consume_until(5).await?;

    let (to, address) = (
        world.kafka.topic(1).await?,
        format!("127.0.0.1:{}", free_port()?),
    );
    let mut command = world
        .db
        .cli(&["dedup", "--from", &world.topic, "--to", &to, "--id", "key"]);
    command.args(["--consumer", &world.db.name, "--listen", &address]);
    let dedup = Process::spawn("dedup", command.args(["--brokers", &world.kafka.brokers()]))?;
    let reports = async |count: u32| {
        let name = &world.db.name;
        let line = format!("oncebox_inbox_gaps{{consumer=\"{name}\",cause=\"deleted\"}} {count}\n");
        let scrape = || async {
            let (mut stream, mut page) = (TcpStream::connect(&address).await?, String::new());
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
            stream.read_to_string(&mut page).await?;
            Ok(page.contains(&line))
        };
        dedup.wait_until(&line, scrape).await
    };
    reports(1).await?;
    run(world.db.cli(&["gaps", "ack", "1", "--reason", "seen"])).await?;
    reports(0).await
}
