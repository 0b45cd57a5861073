//! A topic that is deleted and made anew under its consumer.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use oncebox_harness::{Kafka, Mishap, NewRecord, Proxy, contains, eventually};
use oncebox_inbox::{IdSource, Selection};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer as _},
};

use crate::{
    script,
    world::{Running, World, numbered, record},
};

/// A frozen member stays in its group, and so learns of nothing through a rebalance.
const PATIENT: &[&str] = &["-X", "session.timeout.ms", "200000"];

async fn make_anew(world: &World<'_>, partitions: i32) -> Result<()> {
    world.kafka.delete_topic(&world.topic).await?;
    world
        .kafka
        .create_topic(&world.topic, partitions, &[])
        .await
}

/// Runs a consumer until it has committed 100 records of two keys.
async fn handle_a_hundred(world: &World<'_>) -> Result<()> {
    world.produce(numbered(2, 0..50)).await?;
    world.consume_until(100).await
}

/// Commits as this consumer does.
async fn commit_as_member(world: &World<'_>, offset: i64) -> Result<()> {
    let mut list = TopicPartitionList::new();
    let mut element = list.add_partition(&world.topic, 0);
    element.set_offset(Offset::Offset(offset))?;
    element.set_metadata(format!("oncebox {}", world.db.name));
    eventually("the group takes the commit", || async {
        Ok(world
            .observer
            .commit(&list, CommitMode::Sync)
            .map(|()| true)?)
    })
    .await
}

async fn a_running_consumer_reads_all_of(values: Range<usize>, frozen: bool) -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(2, 0..50)).await?;
    let service = world.service(PATIENT)?;
    world.wait_for_commit(100).await?;
    if frozen {
        service.freeze()?;
    }
    make_anew(&world, 1).await?;
    world.produce(numbered(2, values.clone())).await?;
    if frozen {
        service.thaw()?;
    }
    world.db.wait_for(2 * values.end as i64, "effects").await?;
    world.db.assert_numbered(2, values.end).await?;
    world.wait_for_commit(2 * values.len() as i64).await?;
    service.wait_for_log("was made anew").await?;
    world.db.wait_for_gaps(&["0 recreated 100.."]).await
}

#[tokio::test]
async fn a_consumer_that_was_frozen_reads_a_new_topic_of_any_length_in_order() -> Result<()> {
    tokio::try_join!(
        a_running_consumer_reads_all_of(50..125, true),
        a_running_consumer_reads_all_of(50..100, true),
        a_running_consumer_reads_all_of(50..60, true),
    )
    .map(drop)
}

#[tokio::test]
async fn a_consumer_that_ran_on_reads_a_new_topic_in_order() -> Result<()> {
    a_running_consumer_reads_all_of(50..125, false).await
}

/// The client has then heard of the earlier topic, and ignores a leader whose epoch is lower.
#[tokio::test]
async fn a_topic_that_is_made_anew_before_a_member_first_reads_it_is_read() -> Result<()> {
    let kafka = Kafka::start().await?;
    let world = World::on_kafka(&kafka, 1).await?;
    kafka.kill(0).await?;
    kafka.restart(0).await?;
    handle_a_hundred(&world).await?;

    let proxy = Proxy::to(world.db.database.port())?;
    let looks_up_its_start = proxy.on_request(Mishap::Delay(Duration::from_secs(4)), |chunk| {
        contains(
            chunk,
            "select topic, partition, next_offset, topic_id, first_partitions",
        )
    });
    let inbox = world.db.inbox_via(proxy.port(), 4);
    let consumer = Running::start(world.consumer_on(inbox).build(script::handle)?);
    looks_up_its_start.fired().await?;
    make_anew(&world, 1).await?;
    world.produce(numbered(2, 50..60)).await?;
    world.wait_for_commit(20).await?;
    world.db.assert_numbered(2, 60).await?;
    assert_eq!(world.db.gaps().await?, ["0 recreated 100.."]);
    consumer.stop().await
}

#[tokio::test]
async fn a_stale_members_commit_is_not_taken_for_the_new_topics() -> Result<()> {
    let world = World::new(1).await?;
    handle_a_hundred(&world).await?;
    make_anew(&world, 1).await?;
    world.produce(numbered(2, 50..125)).await?;
    commit_as_member(&world, 100).await?;
    let consumer = world.start()?;
    world.wait_for_commit(150).await?;
    world.db.assert_numbered(2, 125).await?;
    assert_eq!(world.db.gaps().await?, ["0 recreated 100.."]);
    consumer.stop().await
}

#[tokio::test]
async fn an_operators_offset_in_a_new_topic_is_followed_and_recorded() -> Result<()> {
    let world = World::new(1).await?;
    handle_a_hundred(&world).await?;
    make_anew(&world, 1).await?;
    world.produce(numbered(2, 45..55)).await?;
    world.reset_group(10).await?;
    let consumer = world.start()?;
    world.wait_for_commit(20).await?;
    world.db.assert_numbered(2, 55).await?;
    assert_eq!(
        world.db.gaps().await?,
        ["0 recreated 100..", "0 skipped 0..10"]
    );
    consumer.stop().await
}

#[tokio::test]
async fn an_offset_without_a_topic_id_gives_way_to_a_shorter_log() -> Result<()> {
    let world = World::new(1).await?;
    handle_a_hundred(&world).await?;
    let as_release_1 = "update oncebox.inbox_offsets set topic_id = null, first_partitions = null";
    world.db.execute(as_release_1).await?;
    make_anew(&world, 1).await?;
    commit_as_member(&world, 100).await?;
    let consumer = world.start()?;
    // While the log is empty, so that no record shows it.
    world.db.wait_for_gaps(&["0 truncated 100.."]).await?;
    world.produce(numbered(2, 50..125)).await?;
    world.wait_for_commit(150).await?;
    world.db.assert_numbered(2, 125).await?;
    consumer.stop().await
}

async fn two_members_follow_to(partitions: i32) -> Result<World<'static>> {
    let world = World::new(3).await?;
    let spread = |values: Range<usize>, partitions| {
        let each = move |value| (0..4).map(move |key| (key, record(&format!("k{key}"), value)));
        let records = values.flat_map(each);
        records.map(move |(key, record)| record.partition(key % partitions))
    };
    world.produce(spread(0..5, 3)).await?;
    let members = [world.service(PATIENT)?, world.service(PATIENT)?];
    for member in &members {
        member.wait_for_log("partition assigned").await?;
    }
    world.wait_for_commit(20).await?;
    members[0].freeze()?;
    make_anew(&world, partitions).await?;
    world.produce(spread(5..25, partitions)).await?;
    members[0].thaw()?;
    world.db.wait_for(100, "effects").await?;
    world.db.assert_numbered(4, 25).await?;
    let gaps = ["0 recreated 10..", "1 recreated 5..", "2 recreated 5.."];
    world.db.wait_for_gaps(&gaps).await?;
    Ok(world)
}

#[tokio::test]
async fn several_members_follow_a_topic_to_more_or_fewer_partitions() -> Result<()> {
    let (fewer, more) = tokio::try_join!(two_members_follow_to(2), two_members_follow_to(4))?;
    // An offset that nobody advances would keep every id for ever.
    assert_eq!(fewer.db.count("oncebox.inbox_offsets").await?, 2);
    assert_eq!(more.db.count("oncebox.inbox_offsets").await?, 4);
    Ok(())
}

#[tokio::test]
async fn what_was_set_aside_from_a_partition_that_is_gone_runs_once_it_is_retried() -> Result<()> {
    let world = World::new(2).await?;
    let bad = record("k0", 0).header("do", "reject");
    world
        .produce([bad, record("k0", 1)].map(|record| record.partition(1)))
        .await?;
    world.consume_until(2).await?;
    make_anew(&world, 1).await?;
    world.produce(numbered(1, 2..4)).await?;
    let consumer = world.start()?;
    world.db.wait_for(4, "oncebox.inbox_set_aside").await?;
    world.db.mend().await?;
    assert_eq!(world.db.inbox().retry(&Selection::all()).await?, 1);
    world.db.wait_for(4, "effects").await?;
    world.db.assert_numbered(1, 4).await?;
    consumer.stop().await
}

#[tokio::test]
async fn the_earlier_topics_crash_marks_blame_no_record_of_the_new_one() -> Result<()> {
    let world = World::new(1).await?;
    handle_a_hundred(&world).await?;
    // One of release 1, one of this release, and one of a message that is set aside.
    let marks = "
        insert into oncebox.inbox_attempts (consumer, topic, partition, kafka_offset, unfinished, topic_id)
        select consumer, topic, 0, n, 3, (array[null, topic_id, '00000000-0000-0000-0000-000000000000'])[n]
        from oncebox.inbox_offsets, generate_series(1, 3) as n";
    world.db.execute(marks).await?;
    make_anew(&world, 1).await?;
    world.produce(numbered(2, 50..55)).await?;
    let consumer = world.start()?;
    world.wait_for_commit(10).await?;
    world.db.assert_numbered(2, 55).await?;
    consumer.stop().await
}

#[tokio::test]
async fn a_new_record_at_an_old_position_is_handled_under_the_same_id_and_a_copy_is_not()
-> Result<()> {
    let world = World::new(1).await?;
    let now = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let records = |values: [&str; 3]| values.map(|v| NewRecord::new(v).key("k").timestamp(now));
    let consume = async || {
        let consumer = world.consumer().id(IdSource::position());
        let consumer = Running::start(consumer.build(async |tx, message| {
            let (seen, key) = (message.id().as_bytes(), message.idempotency_key());
            tx.execute(
                "insert into effects (key, value) values ('id', $1), ('key', $2)",
                &[&seen, &&key.as_bytes()[..]],
            )
            .await?;
            script::handle(tx, message).await
        })?);
        world.wait_for_commit(3).await?;
        consumer.stop().await
    };
    world.produce(records(["a", "b", "c"])).await?;
    consume().await?;
    make_anew(&world, 1).await?;
    world.wait_for_commit(0).await?;
    world.produce(records(["x", "b", "z"])).await?;
    consume().await?;
    world.reset_group(0).await?;
    consume().await?;
    assert_eq!(world.db.values("k").await?, ["a", "b", "c", "x", "z"]);
    let keys = "select count(distinct value) from effects where key = 'key'";
    assert_eq!(world.db.number(keys).await?, 5);
    let ids = [0, 1, 2, 0, 2].map(|offset| format!("{}/0/{offset}@{now}", world.topic));
    assert_eq!(world.db.values("id").await?, ids);
    Ok(())
}

#[tokio::test]
async fn a_position_that_release_1_claimed_is_a_duplicate_until_the_topic_is_new() -> Result<()> {
    let world = World::new(1).await?;
    let (db, topic) = (&world.db, &world.topic);
    let now = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let consume = async |payload: &str| {
        world
            .produce([NewRecord::new(payload).timestamp(now)])
            .await?;
        let consumer = world.start()?;
        world.wait_for_commit(1).await?;
        consumer.stop().await
    };
    // A record without an id is set aside under its position.
    db.execute(&format!(
        "insert into oncebox.inbox (consumer, id, expires_at) values ('{}', '{topic}/0/0@{now}', 'infinity')",
        db.name
    ))
    .await?;
    consume("old").await?;
    assert!(db.failed().await?.is_empty());
    make_anew(&world, 1).await?;
    world.wait_for_commit(0).await?;
    consume("new").await?;
    let failed = db.failed().await?;
    let payloads: Vec<_> = failed.iter().map(|f| f.message.payload()).collect();
    assert_eq!(payloads, [Some(&b"new"[..])]);
    Ok(())
}
