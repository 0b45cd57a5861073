//! A large rerun: its queue is bounded, live messages get through, and kills do not repeat anything.

use anyhow::Result;
use oncebox_harness::Process;
use oncebox_inbox::{Failure, Message};

use crate::{
    script,
    world::{Running, World, numbered, record},
};

const QUEUED: &str = "oncebox.inbox_set_aside where rerun is not null";

async fn record_all(
    tx: &deadpool_postgres::Transaction<'_>,
    messages: &[Message],
) -> Result<(), Failure> {
    let (keys, values): (Vec<_>, Vec<_>) = messages.iter().map(|m| (m.key(), m.payload())).unzip();
    let insert = "insert into effects (key, value) select * from unnest($1::bytea[], $2::bytea[])";
    Ok(tx.execute(insert, &[&keys, &values]).await.map(drop)?)
}

#[tokio::test]
async fn a_killed_command_and_a_killed_consumer_run_nothing_twice() -> Result<()> {
    let world = World::new(2).await?;
    let start = || {
        Ok::<_, anyhow::Error>(Running::start(
            world.consumer().build_batch(500, record_all)?,
        ))
    };
    let running = start()?;
    world.produce(numbered(4, 0..3000)).await?;
    world.wait_for_commit(12_000).await?;
    running.stop().await?;

    let service = world.service(&["--batch", "100", "-X", "session.timeout.ms", "2000"])?;
    world.shows("flowing", "").await?;
    let mut lock = world.db.database.connect().await?;
    let lock = lock.transaction().await?;
    lock.batch_execute("lock table effects").await?;
    let request = "reprocess --consumer NAME --until 2100-01-01T00:00:00Z";
    let command = Process::spawn("reprocess", world.command(request))?;
    world.db.wait_for(2501, QUEUED).await?;
    command.kill().await?;
    let refusal = world
        .exits(1, "reprocess --consumer NAME --until 0s")
        .await?;
    assert!(refusal.contains("--resume"), "{refusal}");
    assert!(world.db.count(QUEUED).await? <= 5000);
    lock.rollback().await?;
    world.db.wait_for(12_500, "effects").await?;
    service.kill().await?;

    // The consumer finishes without the command, which still must not begin again.
    let running = start()?;
    world.db.wait_for(24_000, "effects").await?;
    let repeated = world.json(&format!("{request} --wait")).await?;
    assert!(
        repeated["resumed"] == true && repeated["messages"] == 12_000,
        "{repeated}"
    );
    let twice: Vec<_> = (0..6000).map(|value| (value % 3000).to_string()).collect();
    for values in world.db.effects().await?.into_values() {
        assert!(values == twice);
    }
    assert_eq!(world.db.count("oncebox.operator_history").await?, 1);
    running.stop().await
}

#[tokio::test]
async fn a_live_message_does_not_wait_behind_the_reruns_of_other_keys() -> Result<()> {
    let world = World::new(1).await?;
    let builder = world.consumer().concurrency(2);
    let running = Running::start(builder.build(async |tx, message| {
        if message.is_rerun() {
            tokio::time::sleep(std::time::Duration::from_millis(30)).await;
        }
        script::handle(tx, message).await
    })?);
    world.produce(numbered(400, 0..1)).await?;
    world.wait_for_commit(400).await?;
    world.json("reprocess --consumer NAME --all").await?;
    world.db.wait_for(410, "effects").await?;
    world
        .produce((0..20).map(|value| record("live", value)))
        .await?;
    world.db.wait_for(20, "effects where key = 'live'").await?;

    // With a place in one queue behind 256 keys, each would have waited for that many reruns.
    let between = "effects where key <> 'live' and n between
        (select min(n) from effects where key = 'live') and (select max(n) from effects where key = 'live')";
    let between = world.db.count(between).await?;
    assert!((1..100).contains(&between), "{between}");
    running.stop().await
}

#[tokio::test]
async fn reruns_behind_a_failure_do_not_stop_the_search_and_claims_are_pruned() -> Result<()> {
    let world = World::new(1).await?;
    let inbox = world
        .db
        .inbox()
        .retention(std::time::Duration::from_secs(2));
    let builder = world.consumer_on(inbox);
    let running = Running::start(builder.build_batch(500, async |tx, messages| {
        match messages
            .iter()
            .any(|m| m.is_rerun() && m.key() == Some(b"k0"))
        {
            true => Err(Failure::reject("not again")),
            false => record_all(tx, messages).await,
        }
    })?);
    world
        .produce(numbered(1, 0..8000).chain([record("last", 1)]))
        .await?;
    world.wait_for_commit(8001).await?;
    let rerun = world.reprocess_in_part("--all").await?;
    assert!(rerun["failed"] == 1 && rerun["held"] == 7999, "{rerun}");
    assert_eq!(world.db.values("last").await?, ["1", "1"]);
    world
        .db
        .wait_for(1, "oncebox.inbox_rerun where claims_pruned")
        .await?;
    assert_eq!(world.db.count("oncebox.inbox_rerun_claim").await?, 0);
    running.stop().await
}
