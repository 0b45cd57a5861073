//! The consumer's everyday work: once, in key order, in parallel.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::Result;
use oncebox_harness::{NewRecord, TIMEOUT};
use oncebox_inbox::Inbox;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tokio::sync::Barrier;

use crate::{
    script,
    world::{Running, World, numbered, record},
};

#[tokio::test]
async fn duplicates_are_skipped_and_each_key_keeps_its_order() -> Result<()> {
    let world = World::new(3).await?;
    world
        .produce(numbered(20, 0..10).chain(numbered(20, 5..20)))
        .await?;
    world.consume_until(500).await?;
    world.db.assert_numbered(20, 20).await
}

#[tokio::test]
async fn handlers_can_take_sqlx_transactions() -> Result<()> {
    let world = World::new(2).await?;
    world
        .produce(numbered(5, 0..10).chain(numbered(5, 0..10)))
        .await?;
    let inbox = Inbox::new(
        sqlx::PgPool::connect(&world.db.database.url()).await?,
        &world.db.name,
    );
    let consumer = Running::start(world.consumer_on(inbox).build(async |tx, message| {
        let insert = sqlx::query("insert into effects (key, value) values ($1, $2)");
        insert
            .bind(message.key())
            .bind(message.payload())
            .execute(&mut **tx)
            .await?;
        Ok(())
    })?);
    world.wait_for_commit(100).await?;
    consumer.stop().await?;
    world.db.assert_numbered(5, 10).await
}

#[tokio::test]
async fn keys_of_one_partition_run_at_once_up_to_the_limit() -> Result<()> {
    const LIMIT: usize = 8;
    let world = World::new(1).await?;
    world.produce(numbered(4 * LIMIT, 0..1)).await?;
    let (barrier, running, most) = (
        Arc::new(Barrier::new(LIMIT)),
        Arc::new(AtomicUsize::new(0)),
        Arc::new(AtomicUsize::new(0)),
    );
    let seen = most.clone();
    let inbox = Inbox::new(world.db.database.pool(2 * LIMIT), &world.db.name);
    let consumer = Running::start(world.consumer_on(inbox).concurrency(LIMIT).build(
        async move |tx, message| {
            seen.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            barrier.wait().await;
            script::handle(tx, message).await?;
            running.fetch_sub(1, SeqCst);
            Ok(())
        },
    )?);
    world.wait_for_commit(4 * LIMIT as i64).await?;
    assert_eq!(most.load(SeqCst), LIMIT);
    consumer.stop().await
}

#[tokio::test]
async fn a_stuck_partition_is_read_no_further_than_the_buffer_and_stops_no_other() -> Result<()> {
    for (messages, bytes) in [(20, usize::MAX), (usize::MAX, 20_000)] {
        let world = World::new(2).await?;
        let padded = |value| {
            record("stuck", value)
                .partition(0)
                .header("padding", [0; 1000])
        };
        world
            .produce([padded(0).header("do", "unavailable")])
            .await?;
        world
            .produce(
                (1..50)
                    .map(padded)
                    .chain([record("beyond", 0).partition(0)]),
            )
            .await?;
        let consumer = Running::start(
            world
                .consumer()
                .buffer(messages, bytes)
                .build(script::handle)?,
        );
        world.db.wait_for_tries(3).await?;
        world
            .produce((0..100).map(|value| record("free", value).partition(1)))
            .await?;
        world.wait_for_commit(100).await?;
        assert_eq!(world.db.count("effects").await?, 100);

        world.db.mend().await?;
        world.wait_for_commit(151).await?;
        assert_eq!(
            world.db.values("stuck").await?,
            (0..50).map(|n| n.to_string()).collect::<Vec<_>>()
        );
        consumer.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn aborted_records_reach_no_handler_and_markers_leave_no_lag() -> Result<()> {
    let world = World::new(1).await?;
    let producer: BaseProducer = world
        .kafka
        .client_config()
        .set("transactional.id", &world.db.name)
        .create()?;
    producer.init_transactions(TIMEOUT)?;
    for (value, commits) in [("kept", true), ("aborted", false)] {
        producer.begin_transaction()?;
        producer
            .send(BaseRecord::to(&world.topic).key(value).payload(value))
            .map_err(|(error, _)| error)?;
        producer.flush(TIMEOUT)?;
        if commits {
            producer.commit_transaction(TIMEOUT)?
        } else {
            producer.abort_transaction(TIMEOUT)?
        }
    }
    let consumer = Running::start(
        world
            .consumer()
            .id(oncebox_inbox::IdSource::key())
            .build(script::handle)?,
    );
    world.wait_for_commit(4).await?;
    assert_eq!(
        world.db.effects().await?.into_keys().collect::<Vec<_>>(),
        ["kept"]
    );
    consumer.stop().await
}

#[tokio::test]
async fn start_at_end_skips_only_what_came_before_the_first_start() -> Result<()> {
    let world = World::new(1).await?;
    world.produce([record("k", "old")]).await?;
    let consumer = world.consumer().start_at_end().build(script::handle)?;
    for (committed, value) in [(1, "while stopped"), (2, "unread")] {
        let running = Running::start(consumer.clone());
        world.wait_for_commit(committed).await?;
        running.stop().await?;
        world.produce([record("k", value)]).await?;
    }
    assert_eq!(world.db.values("k").await?, ["while stopped"]);
    Ok(())
}

#[tokio::test]
async fn start_at_end_reads_all_of_a_topic_that_is_added_later() -> Result<()> {
    let world = World::new(1).await?;
    world.produce([record("k", "old")]).await?;
    let builder = || world.consumer().start_at_end();
    let running = Running::start(builder().build(script::handle)?);
    world.wait_for_commit(1).await?;
    running.stop().await?;

    let added = world.kafka.topic(1).await?;
    world.kafka.produce(&added, [record("k", "live")]).await?;
    let running = Running::start(builder().topic(added).build(script::handle)?);
    world.db.wait_for(1, "effects").await?;
    running.stop().await?;
    assert_eq!(world.db.values("k").await?, ["live"]);
    Ok(())
}

#[tokio::test]
async fn a_batch_gets_only_new_messages_in_one_transaction() -> Result<()> {
    let world = World::new(1).await?;
    world
        .db
        .inbox()
        .process("k0/0", async |tx| {
            Ok(tx
                .batch_execute("insert into effects (key, value) values ('k0', '0')")
                .await?)
        })
        .await?;
    world
        .produce(numbered(10, 0..50).flat_map(|record| [record.clone(), record]))
        .await?;
    let consumer = Running::start(world.consumer().concurrency(2).build_batch(
        64,
        async |tx, messages| {
            assert!(
                (1..=64).contains(&messages.len())
                    && messages.is_sorted_by_key(|message| message.offset())
            );
            script::handle_all(tx, messages).await
        },
    )?);
    world.wait_for_commit(1000).await?;
    consumer.stop().await?;
    world.db.assert_numbered(10, 50).await?;
    let transactions = world
        .db
        .number("select count(distinct xmin::text) from effects")
        .await?;
    assert!(
        transactions < 250,
        "{transactions} transactions for 500 messages"
    );
    Ok(())
}

#[tokio::test]
async fn a_failed_batch_is_split_until_the_guilty_messages_stand_alone() -> Result<()> {
    assert_split(|consumer| consumer.build_batch(500, script::handle_all)).await
}

#[tokio::test]
async fn a_failed_shared_transaction_is_split_like_a_batch() -> Result<()> {
    assert_split(|consumer| consumer.share_transactions(500).build(script::handle)).await
}

#[tokio::test]
async fn only_a_handler_of_single_messages_can_share_transactions() -> Result<()> {
    let world = World::new(1).await?;
    let shared = |size| world.consumer().share_transactions(size);
    for (built, cause) in [
        (shared(9).build_batch(9, script::handle_all), "remove it"),
        (shared(9).build_at_most_once(async |_| Ok(())), "remove it"),
        (shared(0).build(script::handle), "at least 1"),
    ] {
        assert!(built.is_err_and(|error| error.to_string().contains(cause)));
    }
    Ok(())
}

async fn assert_split(
    build: impl FnOnce(
        oncebox_inbox::ConsumerBuilder<deadpool_postgres::Pool>,
    ) -> Result<oncebox_inbox::Consumer, oncebox_inbox::Error>,
) -> Result<()> {
    let world = World::new(1).await?;
    let guilty = [
        record("k3", 20).header("do", "fail"),
        NewRecord::new("no id").key("other"),
    ];
    let rest = numbered(10, 20..40);
    world
        .produce(numbered(10, 0..20).chain(guilty).chain(rest))
        .await?;
    let consumer = Running::start(build(world.consumer())?);
    world.wait_for_commit(402).await?;

    let mut failed: Vec<_> = world
        .db
        .failed()
        .await?
        .iter()
        .map(|f| (f.message.offset(), f.attempts, f.waiting))
        .collect();
    failed.sort_unstable();
    assert_eq!(failed, [(200, 3, 19), (201, 1, 0)]);
    assert_eq!(world.db.count("effects").await?, 380);
    let transactions = "select count(distinct xmin::text) from effects";
    assert!(world.db.number(transactions).await? < 380);

    world.db.mend().await?;
    world
        .db
        .inbox()
        .retry(&oncebox_inbox::Selection::all().key("k3"))
        .await?;
    world.db.wait_for(400, "effects").await?;
    consumer.stop().await?;
    world.db.assert_numbered(10, 40).await
}

#[tokio::test]
async fn an_outage_that_concerns_one_key_holds_no_other_key_of_its_batch() -> Result<()> {
    let world = World::new(1).await?;
    let stuck = record("stuck", 0).header("do", "unavailable");
    world
        .produce(numbered(4, 0..2).chain([stuck]).chain(numbered(4, 2..4)))
        .await?;
    let consumer = Running::start(
        world
            .consumer()
            .concurrency(1)
            .build_batch(100, script::handle_all)?,
    );
    world.db.wait_for(16, "effects").await?;
    world.wait_for_commit(8).await?;
    consumer.stop().await?;
    world.db.assert_numbered(4, 4).await
}

#[tokio::test]
async fn dropping_the_future_leaves_the_group() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..1)).await?;
    let consumer = world
        .consumer()
        .grace_period(Duration::from_secs(1))
        .build(script::handle)?;
    tokio::select! {
        result = consumer.run(std::future::pending::<()>()) => panic!("it ended with {result:?}"),
        result = world.wait_for_commit(1) => result?,
    }
    // The broker refuses this while the group has a member.
    world.reset_group(0).await?;
    world.wait_for_commit(0).await
}
