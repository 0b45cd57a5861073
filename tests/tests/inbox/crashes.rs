//! A message that kills the process each time.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Process, Proxy, eventually};
use oncebox_inbox::Selection;

use crate::{
    script,
    world::{Running, World, numbered, record},
};

/// A static member takes its partitions back at once, without waiting for a session to time out.
const STATIC_MEMBER: &[&str] = &["-X", "group.instance.id", "only"];

/// Restarts the service whenever it dies, until `rows` exist. Returns it, and how often it died.
async fn supervise(world: &World<'_>, arguments: &[&str], rows: &str) -> Result<(Process, u32)> {
    for deaths in 0..10 {
        let service = world.service(arguments)?.quiet();
        eventually(rows, || async {
            Ok(service.exit_status().is_some() || world.db.count(rows).await? > 0)
        })
        .await?;
        match service.exit_status() {
            None => return Ok((service, deaths)),
            Some(status) => assert_eq!(status.code(), Some(70), "{}", service.log_tail()),
        }
    }
    anyhow::bail!("the service keeps dying")
}

async fn the_killer_is_found(arguments: &[&str]) -> Result<()> {
    let world = World::new(1).await?;
    let slow_neighbours = numbered(3, 0..10).map(|record| record.header("do", "dawdle"));
    let killer = [
        record("killer", 0).header("do", "crash"),
        record("killer", 1),
    ];
    world
        .produce(killer.into_iter().chain(slow_neighbours))
        .await?;

    let (service, deaths) = supervise(&world, arguments, "oncebox.inbox_set_aside").await?;
    world.wait_for_commit(32).await?;
    assert_eq!(deaths, 5);
    let failed = world.db.failed().await?;
    assert_eq!(
        (failed.len(), failed[0].message.offset(), failed[0].waiting),
        (1, 0, 1)
    );
    assert!(
        failed[0].error.contains("the process died 3 times"),
        "{}",
        failed[0].error
    );
    world.db.assert_numbered(3, 10).await?;

    // Retried too early, it is found again, though its offset is long committed.
    world.db.inbox().retry(&Selection::all()).await?;
    assert_eq!(service.wait().await?.code(), Some(70));
    let (_service, deaths) = supervise(
        &world,
        arguments,
        "oncebox.inbox_set_aside where state = 'failed'",
    )
    .await?;
    assert_eq!(deaths, 2);

    eventually("the mark is cleared", || async {
        Ok(world
            .db
            .count("oncebox.inbox_attempts where kafka_offset = 0")
            .await?
            == 0)
    })
    .await?;
    world.db.mend().await?;
    world.db.inbox().retry(&Selection::all()).await?;
    world.db.wait_for(32, "effects").await?;
    assert_eq!(world.db.values("killer").await?, ["0", "1"]);
    Ok(())
}

#[tokio::test]
async fn a_message_that_kills_the_process_is_set_aside_and_its_neighbours_are_not() -> Result<()> {
    the_killer_is_found(STATIC_MEMBER).await
}

#[tokio::test]
async fn a_message_that_kills_the_process_is_found_inside_a_batch() -> Result<()> {
    the_killer_is_found(&[STATIC_MEMBER, &["--batch", "100"]].concat()).await
}

#[tokio::test]
async fn a_message_that_kills_the_process_is_found_inside_a_batch_of_released_ones() -> Result<()> {
    let world = World::new(1).await?;
    let scripted = |action| [record("k0", action).header("do", action)];
    let records = scripted("reject").into_iter().chain(numbered(1, 0..10));
    world
        .produce(records.chain(scripted("crash")).chain(numbered(1, 10..20)))
        .await?;
    let arguments = [STATIC_MEMBER, &["--batch", "100"]].concat();
    let service = world.service(&arguments)?.quiet();
    world.wait_for_commit(22).await?;
    world.db.inbox().discard(&Selection::all(), "bad").await?;
    assert_eq!(service.wait().await?.code(), Some(70));

    let failed = "oncebox.inbox_set_aside where state = 'failed'";
    let (_service, deaths) = supervise(&world, &arguments, failed).await?;
    assert_eq!(
        (deaths, world.db.failed().await?[0].message.offset()),
        (3, 11)
    );
    world.db.assert_numbered(1, 10).await
}

#[tokio::test]
async fn an_outage_or_a_shutdown_is_not_counted_as_a_death() -> Result<()> {
    let world = World::new(1).await?;
    let (db, topic) = (&world.db, &world.topic);
    // As after earlier crashes, so handlers are watched.
    db.execute(&format!(
        "insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset, starts)
         values ('{}', '{topic}', 0, 0, 5)",
        db.name
    ))
    .await?;
    world.produce([record("k", 0).header("do", "wait")]).await?;
    let proxy = Proxy::to(db.database.port())?;
    let consumer = world
        .consumer_on(db.inbox_via(proxy.port(), 3))
        .handler_timeout(Duration::from_secs(600))
        .grace_period(Duration::from_secs(10))
        .build(script::handle)?;

    let running = Running::start(consumer.clone());
    db.wait_for_tries(1).await?;
    proxy.refuse();
    proxy.cut();
    running.stop().await?;
    assert_eq!(db.count("oncebox.inbox_attempts").await?, 1);

    proxy.restore();
    let running = Running::start(consumer);
    db.wait_for_tries(2).await?;
    let marked = "select unfinished::bigint from oncebox.inbox_attempts";
    let starts = "select starts::bigint from oncebox.inbox_offsets";
    assert_eq!((db.number(marked).await?, db.number(starts).await?), (1, 6));

    // The handler outlasts the grace period, and is dropped.
    running.stop().await?;
    assert_eq!(db.count("oncebox.inbox_attempts").await?, 0);
    Ok(())
}
