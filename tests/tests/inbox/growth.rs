//! Consumers that gain partitions and topics: what a restore then redoes, and what idle ones cost.

use std::ops::Range;

use anyhow::{Result, ensure};
use oncebox_harness::{NewRecord, Postgres, eventually};
use oncebox_inbox::{Consumer, ConsumerBuilder};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminOptions, NewPartitions},
    consumer::{CommitMode, Consumer as _},
    mocking::MockCluster,
    producer::{FutureProducer, FutureRecord},
};

use crate::{
    restores::{BACK_UP, RESTORE},
    script,
    world::{Db, Running, World, numbered, record},
};

type Builder = ConsumerBuilder<deadpool_postgres::Pool>;

/// Each partition gets `values`, under a key of its own.
fn spread(partitions: Range<i32>, values: Range<usize>) -> impl Iterator<Item = NewRecord> {
    let each =
        move |n| (values.clone()).map(move |value| record(&format!("k{n}"), value).partition(n));
    partitions.flat_map(each)
}

async fn grow(world: &World<'_>, partitions: usize) -> Result<()> {
    let (admin, more) = (
        world.kafka.admin()?,
        NewPartitions::new(&world.topic, partitions),
    );
    let grown = admin
        .create_partitions([&more], &AdminOptions::new())
        .await?;
    ensure!(grown[0].is_ok(), "{grown:?}");
    eventually("the new partitions have leaders", || async {
        let leaders = world.kafka.leaders(&world.topic).await?;
        Ok(leaders.len() == partitions && !leaders.contains(&-1))
    })
    .await
}

/// Runs a consumer until its stored offsets add up to `offsets`. It commits them as it stops.
async fn consume(db: &Db, consumer: Builder, offsets: i64) -> Result<()> {
    let (consumer, sum) = (
        consumer.build(script::handle)?,
        format!("(select from oncebox.inbox_offsets having sum(next_offset) = {offsets}) as done"),
    );
    let mut reached = Ok(());
    (consumer.run(async { reached = db.wait_for(1, &sum).await })).await?;
    reached
}

/// Commits as an operator or an earlier service does, or as the last release if there is a `signature`.
async fn commit(
    world: &World<'_>,
    partition: (&str, i32),
    offset: i64,
    signature: &str,
) -> Result<()> {
    let mut list = TopicPartitionList::new();
    let mut element = list.add_partition(partition.0, partition.1);
    element.set_offset(Offset::Offset(offset))?;
    element.set_metadata(signature);
    let commit = || async { Ok(world.observer.commit(&list, CommitMode::Sync).is_ok()) };
    eventually("the group takes the commit", commit).await
}

async fn the_topic_grew() -> Result<()> {
    let world = World::new(2).await?;
    // Partition 1 is empty at the dump.
    world.produce(spread(0..1, 0..5)).await?;
    consume(&world.db, world.consumer(), 5).await?;
    world.db.execute(BACK_UP).await?;
    grow(&world, 4).await?;
    world.produce(spread(1..4, 0..5)).await?;
    consume(&world.db, world.consumer(), 20).await?;
    world.db.execute(RESTORE).await?;
    let last_release = format!("oncebox {}", world.db.name);
    commit(&world, (&world.topic, 3), 5, &last_release).await?;
    consume(&world.db, world.consumer(), 20).await?;
    world.db.assert_numbered(4, 5).await?;

    let running = world.start()?;
    world.produce(spread(0..4, 5..6)).await?;
    world.db.wait_for(24, "effects").await?;
    eventually("the restore gets its locks", || async {
        world.db.execute(RESTORE).await.map(|()| true)
    })
    .await?;
    world.db.wait_for(24, "effects").await?;
    running.stop().await?;
    world.db.assert_numbered(4, 6).await?;
    assert_eq!(world.db.count("oncebox.inbox_gaps").await?, 0);
    Ok(())
}

/// A reset of the whole topic would repeat the others' work, whose ids may be pruned.
async fn a_new_partition_has_lost_its_records() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(spread(0..1, 0..5)).await?;
    consume(&world.db, world.consumer(), 5).await?;
    world.db.execute(BACK_UP).await?;
    grow(&world, 3).await?;
    world.produce(spread(1..3, 0..5)).await?;
    consume(&world.db, world.consumer(), 15).await?;
    world.db.execute(RESTORE).await?;
    let mut list = TopicPartitionList::new();
    list.add_partition_range(&world.topic, 1, 2);
    list.set_all_offsets(Offset::Offset(2))?;
    let admin = world.kafka.admin()?;
    admin.delete_records(&list, &AdminOptions::new()).await?;

    let refusal = world.start()?.refusal().await?.to_string();
    let reset = format!("--topic {}:1,2 --reset-offsets", world.topic);
    assert!(
        refusal.contains("deleted the records below 2") && refusal.contains(&reset),
        "{refusal}"
    );
    for partition in [1, 2] {
        commit(&world, (&world.topic, partition), 2, "").await?;
    }
    consume(&world.db, world.consumer(), 15).await?;
    assert_eq!(world.db.gaps().await?, ["1 skipped 0..2", "2 skipped 0..2"]);
    Ok(())
}

#[tokio::test]
async fn i11_a_restore_redoes_the_work_of_partitions_that_were_added_since() -> Result<()> {
    tokio::try_join!(the_topic_grew(), a_new_partition_has_lost_its_records()).map(drop)
}

/// That release takes any other signature for an operator's, and would not redo lost work.
#[tokio::test]
async fn a_partition_keeps_the_signature_of_the_last_release() -> Result<()> {
    let world = World::new(1).await?;
    consume(&world.db, world.consumer(), 0).await?;
    let last_release = format!("oncebox {}", world.db.name);
    commit(&world, (&world.topic, 0), 0, &last_release).await?;
    world.produce(numbered(1, 0..3)).await?;
    world.consume_until(3).await?;
    let mut list = TopicPartitionList::new();
    list.add_partition(&world.topic, 0);
    let list = (world.observer).committed_offsets(list, oncebox_harness::TIMEOUT)?;
    assert_eq!(list.elements()[0].metadata(), last_release);
    Ok(())
}

async fn topics_were_added() -> Result<()> {
    let world = World::new(1).await?;
    consume(&world.db, world.consumer(), 0).await?;
    world.db.execute(BACK_UP).await?;
    let (new, taken_over) = (world.kafka.topic(1).await?, world.kafka.topic(1).await?);
    for topic in [&new, &taken_over] {
        let records = (0..4).map(|value| record(topic, value));
        world.kafka.produce(topic, records).await?;
    }
    commit(&world, (&taken_over, 0), 2, "").await?;
    for _ in 0..2 {
        let consumer = world.consumer().topic(&new).topic(&taken_over);
        consume(&world.db, consumer, 8).await?;
        assert_eq!(world.db.values(&new).await?, ["0", "1", "2", "3"]);
        assert_eq!(world.db.values(&taken_over).await?, ["2", "3"]);
        world.db.execute(RESTORE).await?;
    }
    Ok(())
}

/// The first three messages are not this consumer's: it starts at the end, or after an earlier service.
async fn the_consumer_had_never_run(at_end: bool) -> Result<()> {
    let world = World::new(1).await?;
    let consumer = |inbox| match at_end {
        true => world.consumer_on(inbox).start_at_end(),
        false => world.consumer_on(inbox),
    };
    world.db.execute(BACK_UP).await?;
    world.produce(numbered(1, 0..3)).await?;
    if !at_end {
        world.reset_group(3).await?;
    }
    consume(&world.db, consumer(world.db.inbox()), 3).await?;
    world.produce(numbered(1, 3..5)).await?;
    consume(&world.db, consumer(world.db.inbox()), 5).await?;

    let another = Db::new().await?;
    let inbox = oncebox_inbox::Inbox::new(another.database.pool(2), &world.db.name);
    let refused = Running::start(consumer(inbox).build(script::handle)?).refusal();
    let refusal = refused.await?.to_string();
    assert!(refusal.contains("the right database"), "{refusal}");

    world.db.execute(RESTORE).await?;
    world.db.execute("truncate oncebox.inbox_identity").await?;
    // This topic came after the first start, so all of it is new.
    let later = world.kafka.topic(1).await?;
    world.kafka.produce(&later, [record("later", 0)]).await?;
    consume(&world.db, consumer(world.db.inbox()).topic(&later), 6).await?;
    assert_eq!(world.db.values("k0").await?, ["3", "4"]);
    assert_eq!(world.db.values("later").await?, ["0"]);
    Ok(())
}

#[tokio::test]
async fn i11_a_restore_to_before_a_topic_was_first_read_redoes_only_this_consumers_work()
-> Result<()> {
    tokio::try_join!(
        topics_were_added(),
        the_consumer_had_never_run(true),
        the_consumer_had_never_run(false)
    )
    .map(drop)
}

#[tokio::test]
async fn two_thousand_idle_partitions_cost_little_wal_and_take_turns_to_catch_up() -> Result<()> {
    const WAL: &str = "select (pg_current_wal_insert_lsn() - '0/0')::bigint";
    const REPORTED: &str =
        "select (date_part('epoch', reported_at) * 1000)::bigint from oncebox.inbox_instance";
    let postgres = Postgres::builder().setting("autovacuum", "off");
    let postgres = postgres.setting("full_page_writes", "off").start().await?;
    let db = Db::on(&postgres).await?;
    // A real broker takes long to make so many, and nothing here depends on what it guarantees.
    let kafka = MockCluster::new(1)?;
    kafka.create_topic("wide", 2000, 1)?;
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", kafka.bootstrap_servers())
        .create()?;
    let consumer = Consumer::builder(db.inbox(), kafka.bootstrap_servers()).topic("wide");
    let consumer = consumer.id(oncebox_inbox::IdSource::key());
    let running = Running::start(consumer.build(script::handle)?);
    let noted = "oncebox.inbox_offsets where landmarks is not null";
    db.wait_for(2000, noted).await?;
    let reported = "oncebox.inbox_instance where cardinality(partitions) = 2000";
    db.wait_for(1, reported).await?;
    // The first reader of a page after that burst of writes would tidy it.
    db.execute("create table before as table oncebox.inbox_offsets")
        .await?;
    db.execute("vacuum").await?;

    let (wal, report) = (db.number(WAL).await?, db.number(REPORTED).await?);
    let record = FutureRecord::to("wide").partition(7).key("k").payload("v");
    let sent = producer.send(record, oncebox_harness::TIMEOUT).await;
    sent.map_err(|(error, _)| error)?;
    db.wait_for(1, "effects").await?;
    // That takes two turns.
    let caught_up = "oncebox.inbox_offsets as known join before using (partition)
        where known.caught_up_at > before.caught_up_at";
    db.wait_for(30, caught_up).await?;
    eventually("it reports again", || async {
        Ok(db.number(REPORTED).await? > report)
    })
    .await?;
    let written = db.number(WAL).await? - wal;
    println!("{written} bytes of WAL");
    assert!(written < 40_000, "{written} bytes of WAL");
    running.stop().await
}

/// Behind a held snapshot, each later commit walks past every version of the row.
#[tokio::test]
async fn a_commit_writes_one_version_of_an_offset_and_a_report_keeps_its_list() -> Result<()> {
    let world = World::new(1).await?;
    let count_versions = "
        create table versions (xid bigint default txid_current());
        create function note() returns trigger language plpgsql
            as 'begin insert into public.versions default values; return null; end';
        create trigger note after update on oncebox.inbox_offsets for each row execute function note()";
    world.db.execute(count_versions).await?;
    world.produce(numbered(1, 0..3)).await?;
    world.consume_until(3).await?;
    let most = "select count(*) from versions group by xid order by 1 desc limit 1";
    assert_eq!(world.db.number(most).await?, 1);

    let report = "
        explain (analyze, wal, format json)
        select from oncebox.inbox_report('wide', md5('')::uuid, '', '', '{t}', '', null, 1, false,
            array(select 't:' || generate_series(1, 20000)), 0, null, 'flowing', 0, null)";
    let client = world.db.database.connect().await?;
    let mut written = Vec::new();
    for _ in 0..2 {
        let answer = client.simple_query(report).await?;
        let plan = answer.iter().find_map(|message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        let plan: serde_json::Value = serde_json::from_str(plan.unwrap_or_default())?;
        written.push(plan[0]["Plan"]["WAL Records"].as_u64());
    }
    assert!(
        matches!(written[..], [Some(20..), Some(1..5)]),
        "{written:?}"
    );
    Ok(())
}
