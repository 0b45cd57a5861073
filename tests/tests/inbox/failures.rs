//! Handlers that fail, and messages that are set aside.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use oncebox_harness::NewRecord;
use oncebox_inbox::{IdSource, Inbox, Isolation, Selection};
use tokio::sync::Barrier;

use crate::{
    script,
    world::{Db, Running, WAITING_CLAIMS, World, numbered, record},
};

#[tokio::test]
async fn a_failed_message_holds_only_its_key_until_it_is_retried_or_discarded() -> Result<()> {
    let world = World::new(1).await?;
    let keyless = |value: &str| NewRecord::new(value).id(value);
    world
        .produce([
            record("a", 1).header("do", "fail"),
            record("b", 1).header("do", "reject"),
        ])
        .await?;
    world
        .produce([keyless("bad").header("do", "reject"), keyless("good")])
        .await?;
    world
        .produce([
            record("a", 2),
            record("b", 2),
            record("c", 1),
            record("a", 1),
            record("a", 3),
        ])
        .await?;
    let consumer = world.start()?;
    world.wait_for_commit(9).await?;
    assert_eq!(
        world.db.effects().await?.into_keys().collect::<Vec<_>>(),
        ["", "c"]
    );
    assert_eq!(world.db.tries().await?, 3 + 1 + 1);
    let failed = world.db.failed().await?;
    let a = failed
        .iter()
        .find(|failed| failed.message.key() == Some(b"a"))
        .context("a is listed")?;
    assert_eq!(
        (failed.len(), a.attempts, a.waiting, &*a.error),
        (3, 3, 2, "scripted failure")
    );

    // Holds are in Postgres, so they outlive the consumer.
    consumer.stop().await?;
    let consumer = world.start()?;
    world.produce([record("a", 4)]).await?;
    world.wait_for_commit(10).await?;
    let inbox = world.db.inbox();
    assert_eq!(inbox.retry(&Selection::ids([a.id])).await?, 1);
    world
        .db
        .wait_for(
            1,
            "oncebox.inbox_set_aside where state = 'failed' and attempts = 6",
        )
        .await?;
    assert!(world.db.values("a").await?.is_empty());

    world.db.mend().await?;
    let blank = inbox.discard(&Selection::all(), " ").await;
    assert!(blank.unwrap_err().to_string().contains("reason is blank"));
    assert_eq!(
        inbox
            .discard(&Selection::all().key("b"), "test data")
            .await?,
        1
    );
    assert_eq!(inbox.discard(&Selection::ids([]), "none").await?, 0);
    assert_eq!(inbox.retry(&Selection::all()).await?, 2);
    world.produce([record("a", 5), record("b", 1)]).await?;
    world.wait_for_commit(12).await?;
    world.db.wait_for(9, "effects").await?;
    consumer.stop().await?;
    assert_eq!(world.db.values("a").await?, ["1", "2", "3", "4", "5"]);
    assert_eq!(world.db.values("b").await?, ["2"]);
    assert_eq!(world.db.count("oncebox.inbox_set_aside").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_held_key_drains_in_order_while_new_messages_arrive() -> Result<()> {
    let world = World::new(2).await?;
    world
        .produce(
            numbered(4, 0..1)
                .map(|record| record.header("do", "reject"))
                .chain(numbered(4, 1..30)),
        )
        .await?;
    let consumers = [world.start()?, world.start()?];
    world.wait_for_commit(120).await?;
    world.db.mend().await?;
    world.db.inbox().retry(&Selection::all()).await?;
    world.db.wait_for(1, "effects").await?;
    for from in (30..80).step_by(10) {
        world.produce(numbered(4, from..from + 10)).await?;
    }
    world.db.wait_for(320, "effects").await?;
    for consumer in consumers {
        consumer.stop().await?;
    }
    world.db.assert_numbered(4, 80).await
}

#[tokio::test]
async fn a_batch_that_waited_for_another_member_sees_the_key_that_it_held() -> Result<()> {
    let db = Db::new().await?;
    let accept = |ids| {
        format!(
            "select oncebox.inbox_accept('c', '{ids}', '{{k,k}}', null, null, 60000, null, null)"
        )
    };
    let (mut evicted, successor) = (db.database.connect().await?, db.database.connect().await?);
    let setting_aside = evicted.transaction().await?;
    setting_aside.batch_execute(&accept("{first}")).await?;
    let hold = "insert into oncebox.inbox_set_aside
        (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
        values ('c', 'first', 'k', true, 'failed', 1, 't', 0, 0, '')";
    setting_aside.batch_execute(hold).await?;

    let batch = accept("{first,second}");
    let batch = tokio::spawn(async move { successor.query_one(&batch, &[]).await });
    db.wait_for(1, WAITING_CLAIMS).await?;
    setting_aside.commit().await?;
    let (duplicate, held) = (0, 2);
    assert_eq!(batch.await??.get::<_, Vec<i32>>(0), [duplicate, held]);
    Ok(())
}

#[tokio::test]
async fn later_messages_can_be_allowed_to_pass_and_retries_still_keep_their_order() -> Result<()> {
    let world = World::new(1).await?;
    world
        .produce(
            (1..=3)
                .map(|n| record("a", n).header("do", "reject"))
                .chain([record("a", 4)]),
        )
        .await?;
    let consumer = Running::start(world.consumer().hold_keys(false).build(script::handle)?);
    world.wait_for_commit(4).await?;
    assert_eq!(world.db.values("a").await?, ["4"]);
    world.db.mend().await?;
    assert_eq!(world.db.inbox().retry(&Selection::all()).await?, 3);
    world.db.wait_for(4, "effects").await?;
    assert_eq!(world.db.values("a").await?, ["4", "1", "2", "3"]);
    consumer.stop().await
}

#[tokio::test]
async fn panics_timeouts_and_swallowed_errors_spend_attempts() -> Result<()> {
    let world = World::new(1).await?;
    let causes = [
        ("panic", "scripted panic"),
        ("hang", "timeout"),
        ("slow query", "timeout"),
        ("swallow", "returned Ok"),
    ];
    world
        .produce(causes.map(|(action, _)| record(action, 1).header("do", action)))
        .await?;
    let builder = world
        .consumer()
        .attempts(2)
        .handler_timeout(Duration::from_secs(3));
    let consumer = Running::start(builder.build(script::handle)?);
    world.wait_for_commit(4).await?;
    consumer.stop().await?;
    let failed = world.db.failed().await?;
    for (action, cause) in causes {
        let failed = failed
            .iter()
            .find(|failed| failed.message.key() == Some(action.as_bytes()))
            .context(action)?;
        assert!(
            failed.attempts == 2 && failed.error.contains(cause),
            "{failed:?}"
        );
    }
    assert_eq!(world.db.count("effects").await?, 0);
    Ok(())
}

#[tokio::test]
async fn i3_the_offset_stays_while_a_handler_swallows_an_error() -> Result<()> {
    let world = World::new(1).await?;
    world
        .produce([
            record("a", 1),
            record("b", 1).header("do", "swallow"),
            record("c", 1),
        ])
        .await?;
    let consumer = Running::start(world.consumer().attempts(u32::MAX).build(script::handle)?);
    world.db.wait_for_tries(3).await?;
    world.db.wait_for(2, "effects").await?;
    consumer.stop().await?;
    world.wait_for_commit(1).await
}

#[tokio::test]
async fn an_unavailable_service_spends_no_attempt() -> Result<()> {
    let world = World::new(1).await?;
    world
        .produce([record("a", 1).header("do", "unavailable"), record("a", 2)])
        .await?;
    let consumer = Running::start(world.consumer().attempts(1).build(script::handle)?);
    world.db.wait_for_tries(4).await?;
    world.db.mend().await?;
    world.wait_for_commit(2).await?;
    assert_eq!(world.db.values("a").await?, ["1", "2"]);
    consumer.stop().await
}

#[tokio::test]
async fn deadlocks_and_serialization_failures_spend_no_attempt() -> Result<()> {
    for isolation in [Isolation::ReadCommitted, Isolation::Serializable] {
        let world = World::new(1).await?;
        world
            .db
            .execute("create table accounts as select id, 0 as n from unnest('{0,1}'::int[]) as id")
            .await?;
        world.produce(numbered(2, 0..1)).await?;
        let both_hold_a_lock = Arc::new(Barrier::new(2));
        let inbox: Inbox = world.db.inbox().isolation(isolation);
        let consumer = Running::start(world.consumer_on(inbox).attempts(1).build(
            async move |tx, message| {
                let update = "update accounts set n = n + 1 where id = $1::bigint";
                let tries: i64 = tx.query_one("select nextval('tries')", &[]).await?.get(0);
                tx.execute(update, &[&message.offset()])
                    .await
                    .context("wrapped, as services do")?;
                if tries <= 2 {
                    both_hold_a_lock.wait().await;
                }
                tx.execute(update, &[&(1 - message.offset())])
                    .await
                    .context("wrapped, as services do")?;
                Ok(())
            },
        )?);
        world.wait_for_commit(2).await?;
        consumer.stop().await?;
        assert!(world.db.tries().await? > 2);
        assert_eq!(world.db.count("accounts where n = 2").await?, 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_record_without_an_id_is_set_aside_and_deduplicated_once_ids_can_be_found() -> Result<()>
{
    let world = World::new(1).await?;
    let order = |number| NewRecord::new(format!(r#"{{"order":{number}}}"#)).key("a");
    world.produce([order(1), order(1), order(2)]).await?;
    world.consume_until(3).await?;
    let failed = world.db.failed().await?;
    assert_eq!(failed.len(), 3);
    for option in [
        "header:NAME",
        "key",
        "json:/pointer",
        "content",
        "position",
        "closure",
    ] {
        assert!(failed[0].error.contains(option), "{}", failed[0].error);
    }

    let consumer = Running::start(
        world
            .consumer()
            .id(IdSource::json("/order"))
            .build(script::handle)?,
    );
    world.db.inbox().retry(&Selection::all()).await?;
    world.db.wait_for(2, "effects").await?;
    world.produce([order(2)]).await?;
    world.wait_for_commit(4).await?;
    assert_eq!(
        world.db.values("a").await?,
        [r#"{"order":1}"#, r#"{"order":2}"#]
    );
    assert_eq!(world.db.count("oncebox.inbox_set_aside").await?, 0);
    consumer.stop().await
}
