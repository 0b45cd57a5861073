//! Retention: which ids are forgotten, and which must not be.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{eventually, run};
use oncebox_inbox::{Message, Outcome, Selection};

use crate::{
    script,
    world::{Db, Running, World, numbered, record, without_kafka},
};

/// Moves everything that the inbox has recorded a month into the past.
const A_MONTH_PASSES: &str = "
    update oncebox.inbox set expires_at = expires_at - interval '30 days';
    update oncebox.inbox_set_aside set set_aside_at = set_aside_at - interval '30 days';
    update oncebox.inbox_offsets set caught_up_at = caught_up_at - interval '30 days'";

#[tokio::test]
async fn ids_are_kept_for_their_retention_and_then_forgotten() -> Result<()> {
    let db = Db::new().await?;
    let (inbox, lasting) = (db.inbox(), db.inbox().retention(Duration::MAX));
    inbox.process("usual", async |_| Ok(())).await?;
    lasting.process("lasting", async |_| Ok(())).await?;
    assert_eq!(
        db.count("oncebox.inbox where expires_at - now() between '167 hours' and '168 hours'")
            .await?,
        1
    );
    assert_eq!(inbox.prune().await?.ids, 0);

    db.execute(A_MONTH_PASSES).await?;
    assert_eq!(
        run(db.cli(&["prune", "--consumer", "other"])).await?.trim(),
        "The inbox holds no ids of consumer \"other\"."
    );
    assert_eq!(
        run(db.cli(&["prune"])).await?.trim(),
        format!("{}: forgot 1 expired id.", db.name)
    );
    assert_eq!(
        inbox.process("usual", async |_| Ok(())).await?,
        Outcome::Processed(())
    );
    assert_eq!(
        inbox.process("lasting", async |_| Ok(())).await?,
        Outcome::Duplicate
    );
    Ok(())
}

#[tokio::test]
async fn a_consumer_prunes_by_itself_but_keeps_the_ids_of_set_aside_messages() -> Result<()> {
    let world = World::new(1).await?;
    world
        .produce(
            [record("bad", 0).header("do", "reject"), record("bad", 1)]
                .into_iter()
                .chain(numbered(2, 0..5)),
        )
        .await?;
    let inbox = world.db.inbox().retention(Duration::from_secs(1));
    let consumer = Running::start(world.consumer_on(inbox).build(script::handle)?);
    world.wait_for_commit(12).await?;
    eventually("the handled ids are pruned", || async {
        Ok(world.db.count("oncebox.inbox").await? <= 2)
    })
    .await?;
    consumer.stop().await?;
    assert_eq!(
        world
            .db
            .count("oncebox.inbox where id in ('bad/0', 'bad/1')")
            .await?,
        2
    );

    // Retention starts again when such a message is handled at last.
    world.db.mend().await?;
    world.db.inbox().retry(&Selection::all()).await?;
    let consumer = world.start()?;
    world.db.wait_for(12, "effects").await?;
    assert_eq!(
        world
            .db
            .count("oncebox.inbox where expires_at > now() + interval '6 days'")
            .await?,
        2
    );
    consumer.stop().await
}

#[tokio::test]
async fn retention_starts_again_when_a_message_is_discarded() -> Result<()> {
    let db = Db::new().await?;
    let inbox = db.inbox().retention(Duration::from_secs(20 * 24 * 3600));
    let builder = without_kafka(inbox);
    let consumer = builder.build_at_most_once(async |_| Err("in doubt".into()))?;
    let message = Message::new("t", "").with_header("id", "a");
    consumer.deliver(message.clone()).await.unwrap_err();
    db.execute(A_MONTH_PASSES).await?;

    // The operator's inbox has the default retention, which is shorter.
    assert_eq!(db.inbox().discard(&Selection::all(), "sent").await?, 1);
    assert_eq!(db.inbox().prune().await?.ids, 0);
    assert_eq!(
        db.count("oncebox.inbox where expires_at > now() + interval '19 days'")
            .await?,
        1
    );
    assert_eq!(consumer.deliver(message).await?, Outcome::Duplicate);
    Ok(())
}

#[tokio::test]
async fn i8_staying_down_past_retention_causes_no_second_effect() -> Result<()> {
    let world = World::new(1).await?;
    let arguments = ["-X", "group.instance.id", "only", "--retention", "1h"];
    world.produce(numbered(3, 0..5)).await?;
    let service = world.service(&arguments)?;
    world.wait_for_commit(15).await?;
    // Handled behind an offset that stays open, so never committed.
    world
        .produce([
            record("k0", 5).header("do", "wait"),
            record("k1", 5),
            record("k2", 5),
        ])
        .await?;
    world.db.wait_for(17, "effects").await?;
    service.kill().await?;
    // Resends of committed messages, which arrive in good time but are read a month later.
    world.produce(numbered(3, 0..5)).await?;

    world.db.execute(A_MONTH_PASSES).await?;
    let pruned = world.db.inbox().prune().await?;
    assert_eq!(
        (pruned.ids, pruned.held_back_by.as_ref()),
        (0, Some(&world.topic))
    );

    world.db.mend().await?;
    let _service = world.service(&arguments)?;
    world.wait_for_commit(33).await?;
    world.db.assert_numbered(3, 6).await?;
    eventually(
        "the old ids expire once the consumer has caught up",
        || async {
            world.db.inbox().prune().await?;
            Ok(world.db.count("oncebox.inbox").await? == 1)
        },
    )
    .await
}

#[tokio::test]
async fn a_topic_that_is_no_longer_read_can_be_forgotten() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..3)).await?;
    world.consume_until(3).await?;
    world.db.execute(A_MONTH_PASSES).await?;

    let forget = |topic| {
        world.db.cli(&[
            "prune",
            "--consumer",
            &world.db.name,
            "--forget-topic",
            topic,
        ])
    };
    assert!(
        run(world.db.cli(&["prune"]))
            .await?
            .contains(&format!("--forget-topic {}", world.topic))
    );
    assert!(format!("{:#}", run(forget("typo")).await.unwrap_err()).contains("has never read"));
    assert!(
        run(forget(&world.topic))
            .await?
            .contains("forgot 3 expired ids")
    );
    Ok(())
}

#[tokio::test]
async fn i8_forgetting_a_topic_that_is_still_read_does_not_last() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..3)).await?;
    let inbox = world.db.inbox().retention(Duration::from_secs(2));
    let consumer = Running::start(world.consumer_on(inbox).build(script::handle)?);
    world.wait_for_commit(3).await?;
    assert!(world.db.inbox().forget_topic(&world.topic).await?);
    world
        .db
        .wait_for(1, "oncebox.inbox_offsets where not forgotten")
        .await?;
    consumer.stop().await?;

    world.db.execute(A_MONTH_PASSES).await?;
    assert_eq!(
        world.db.inbox().prune().await?.held_back_by,
        Some(world.topic)
    );
    Ok(())
}

#[tokio::test]
async fn a_partition_whose_remaining_records_are_deleted_counts_as_caught_up() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..3)).await?;
    world.reset_group(2).await?;
    world.delete_records_below(3).await?;
    world.consume_until(3).await
}

#[tokio::test]
async fn i12_three_pruners_clear_millions_of_ids_beside_live_traffic() -> Result<()> {
    const EXPIRED: u64 = 2_000_000;
    let db = Db::new().await?;
    db.execute(&format!(
        "insert into oncebox.inbox (consumer, id, expires_at)
         select '{}', int8send(n), now() - interval '1 day' + n * interval '1 ms' from generate_series(1, {EXPIRED}) n;
         create table batches (size bigint);
         create function count_batch() returns trigger language plpgsql
             as 'begin insert into batches select count(*) from deleted; return null; end';
         create trigger count_batch after delete on oncebox.inbox
             referencing old table as deleted execute function count_batch()",
        db.name
    ))
    .await?;
    // A row that somebody has locked must not stall the pruners.
    let mut locker = db.database.connect().await?;
    let lock = locker.transaction().await?;
    lock.batch_execute("select from oncebox.inbox order by consumer, id limit 1 for update")
        .await?;

    let inboxes = [db.inbox(), db.inbox(), db.inbox()];
    let (live, mut handled) = (db.inbox(), 0);
    let traffic = async {
        loop {
            // The second is an old id, which a pruner may be deleting at this moment.
            live.process(handled, async |_| Ok(())).await?;
            live.process(
                &fastrand::i64(2..EXPIRED as i64).to_be_bytes(),
                async |_| Ok(()),
            )
            .await?;
            handled += 1;
        }
    };
    let pruned = tokio::select! {
        pruned = try_join_all(inboxes.iter().map(|inbox| inbox.prune())) => pruned?,
        error = traffic => return error,
    };

    assert!(pruned.iter().all(|pruned| pruned.ids > 0));
    assert_eq!(
        pruned.iter().map(|pruned| pruned.ids).sum::<u64>(),
        EXPIRED - 1
    );
    assert_eq!(db.number("select max(size) from batches").await?, 2000);
    assert!(handled > 10 && db.count("oncebox.inbox where expires_at > now()").await? >= handled);
    Ok(())
}
