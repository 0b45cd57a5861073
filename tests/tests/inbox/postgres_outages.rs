//! Postgres that is down, cut off or read-only. None of it may count against a message, unless
//! the message is the cause.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Mishap, Postgres, Proxy, contains, eventually};
use oncebox_inbox::Failure;

use crate::{
    script,
    world::{Running, World, numbered, record},
};

#[tokio::test]
async fn i5_an_outage_longer_than_the_retry_budget_sets_nothing_aside() -> Result<()> {
    let postgres = Postgres::start().await?;
    let world = World::on_postgres(&postgres, 2).await?;
    let proxy = Proxy::to(postgres.port())?;
    let inbox = world.db.inbox_via(proxy.port(), 5);
    // One attempt, and a handler that hides the cause of its errors.
    let consumer = Running::start(world.consumer_on(inbox).attempts(1).build(
        async |tx, message| {
            script::handle(tx, message)
                .await
                .map_err(|_| Failure::reject("something went wrong"))
        },
    )?);
    world
        .produce(
            numbered(4, 0..1)
                .map(|record| record.header("do", "wait"))
                .chain(numbered(4, 1..25)),
        )
        .await?;
    world.db.wait_for_tries(4).await?;

    postgres.crash().await?;
    let knocks = proxy.connections_accepted();
    world.produce(numbered(4, 25..50)).await?;
    eventually("many attempts have failed", || async {
        Ok(proxy.connections_accepted() > knocks + 20)
    })
    .await?;
    assert_eq!(world.committed().await?, 0);

    postgres.restart().await?;
    eventually("the test reconnects", || async {
        world.db.mend().await.map(|()| true)
    })
    .await?;
    world.wait_for_commit(200).await?;
    consumer.stop().await?;
    assert_eq!(world.db.count("oncebox.inbox_set_aside").await?, 0);
    world.db.assert_numbered(4, 50).await
}

#[tokio::test]
async fn a_commit_whose_request_or_reply_is_lost_has_one_effect() -> Result<()> {
    let world = World::new(1).await?;
    let proxy = Proxy::to(world.db.database.port())?;
    let inbox = world.db.inbox_via(proxy.port(), 3);
    let builder = world
        .consumer_on(inbox)
        .attempts(1)
        .handler_timeout(Duration::from_secs(5));
    let consumer = Running::start(builder.build(script::handle)?);
    for (value, mishap) in [Mishap::LoseRequest, Mishap::LoseReply, Mishap::SwallowReply]
        .into_iter()
        .enumerate()
    {
        world.wait_for_commit(2 * value as i64).await?;
        let mut written = false;
        let trigger = proxy.on_request(mishap, move |chunk| {
            written |= contains(chunk, "insert into effects");
            written && contains(chunk, "COMMIT\0")
        });
        world.produce(numbered(1, 2 * value..2 * value + 2)).await?;
        trigger.fired().await?;
    }
    world.wait_for_commit(6).await?;
    consumer.stop().await?;
    world.db.assert_numbered(1, 6).await
}

#[tokio::test]
async fn a_read_only_database_and_a_missing_grant_to_stage_are_waited_out() -> Result<()> {
    let world = World::new(1).await?;
    world.produce(numbered(1, 0..2)).await?;
    let consumer = Running::start(world.consumer().attempts(1).build(async |tx, message| {
        match tx
            .query_one("select nextval('tries')", &[])
            .await?
            .get::<_, i64>(0)
        {
            1 => tx.batch_execute("set transaction read only").await?,
            2 => tx.batch_execute("set local role pg_monitor").await?,
            _ => {}
        }
        oncebox_outbox::Outbox::new()
            .stage(tx, oncebox_outbox::Event::new("out", ""))
            .await?;
        script::handle(tx, message).await
    })?);
    world.wait_for_commit(2).await?;
    consumer.stop().await?;
    assert_eq!(world.db.tries().await?, 4);
    world.db.assert_numbered(1, 2).await
}

#[tokio::test]
async fn a_message_that_always_ends_its_connection_or_passes_a_limit_is_set_aside() -> Result<()> {
    let world = World::new(1).await?;
    let raise = |code, hint| {
        format!("do $$ begin raise 'too much' using errcode = '{code}', hint = '{hint}'; end $$")
    };
    let statements = [
        "select pg_terminate_backend(pg_backend_pid())".to_owned(),
        raise("53400", ""),
        raise(
            "53200",
            "You might need to increase max_locks_per_transaction.",
        ),
        raise("53100", "The disk is full, which is an outage."),
    ];
    world
        .produce(
            statements
                .iter()
                .enumerate()
                .map(|(n, sql)| record(&n.to_string(), sql)),
        )
        .await?;
    let consumer = Running::start(world.consumer().attempts(1).build(async |tx, message| {
        let sql = str::from_utf8(message.payload().unwrap_or_default())?;
        if message.offset() == 3 {
            tx.batch_execute("select nextval('tries')").await?;
        }
        Ok(tx.batch_execute(sql).await?)
    })?);
    world.wait_for_commit(3).await?;
    world.db.wait_for_tries(7).await?;
    consumer.stop().await?;
    assert_eq!(world.db.failed().await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn outages_that_strike_one_message_again_and_again_spend_no_attempt() -> Result<()> {
    let world = World::new(1).await?;
    let proxy = Proxy::to(world.db.database.port())?;
    let inbox = world.db.inbox_via(proxy.port(), 4);
    world
        .produce([record("slow", 0).header("do", "wait")])
        .await?;
    let consumer = Running::start(world.consumer_on(inbox).attempts(1).build(script::handle)?);
    for round in 1..=6 {
        // Other work commits between the outages.
        world.produce([record("quick", round)]).await?;
        world.db.wait_for(round, "effects").await?;
        world.db.wait_for_tries(round).await?;
        proxy.cut();
    }
    world.db.mend().await?;
    world.wait_for_commit(7).await?;
    consumer.stop().await?;
    assert_eq!(world.db.values("slow").await?, ["0"]);
    Ok(())
}
