//! Stopping under load, and a broker that is down.

use std::time::{Duration, Instant};

use anyhow::Result;
use oncebox_harness::{Kafka, Process, eventually};

use crate::world::{World, numbered, record};

const GRACE: &[&str] = &["--grace-period", "4s", "-X", "session.timeout.ms", "30000"];

/// Far above the grace period, for a loaded machine, yet below the session timeout, which is how
/// long librdkafka would wait by itself.
async fn terminate(service: Process) -> Result<()> {
    let began = Instant::now();
    assert!(service.terminate().await?.success());
    assert!(
        began.elapsed() < Duration::from_secs(20),
        "it took {:?}",
        began.elapsed()
    );
    Ok(())
}

#[tokio::test]
async fn i9_sigterm_under_load_commits_exactly_the_finished_work() -> Result<()> {
    let world = World::new(1).await?;
    world
        .produce(numbered(1, 0..1000).map(|record| record.header("do", "dawdle")))
        .await?;
    world
        .produce([record("stuck", 0).header("do", "hang")])
        .await?;
    let service = world.service(&["--grace-period", "10s"])?;
    world.db.wait_for(10, "effects").await?;
    terminate(service).await?;
    let finished = world.db.count("effects").await?;
    assert!(finished < 1000);
    assert_eq!(world.committed().await?, finished);

    world.db.mend().await?;
    let service = world.service(GRACE)?;
    world.wait_for_commit(1001).await?;
    terminate(service).await?;
    world
        .db
        .execute("delete from effects where key = 'stuck'")
        .await?;
    world.db.assert_numbered(1, 1000).await
}

#[tokio::test]
async fn i9_sigterm_with_kafka_down_ends_in_time_and_a_start_waits_for_kafka() -> Result<()> {
    let kafka = Kafka::start().await?;
    let world = World::on_kafka(&kafka, 1).await?;
    let arguments = [GRACE, &["-X", "group.instance.id", "only"]].concat();
    world
        .produce(numbered(2, 0..1000).map(|record| record.header("do", "dawdle")))
        .await?;
    let service = world.service(&arguments)?;
    world.db.wait_for(10, "effects").await?;
    kafka.kill(0).await?;
    // Work goes on from the buffer, so there are offsets that cannot be committed.
    world
        .db
        .wait_for(world.db.count("effects").await? + 50, "effects")
        .await?;
    terminate(service).await?;

    world.db.mend().await?;
    let service = world.service(&arguments)?;
    service.wait_for_log("waiting for an outage to end").await?;
    kafka.restart(0).await?;
    world.wait_for_commit(2000).await?;
    assert!(world.db.failed().await?.is_empty());

    eventually("it knows that it has no lag", || async {
        Ok(world.shows("flowing", "").await?["lag"] == 0)
    })
    .await?;
    kafka.kill(0).await?;
    let shown = world.shows("stalled", "cannot reach Kafka").await?;
    assert!(shown["instances"][0]["lag"].is_null(), "{shown}");
    world.db.assert_numbered(2, 1000).await
}

#[tokio::test]
async fn a_consumer_that_starts_while_kafka_is_down_shows_as_stalled() -> Result<()> {
    let kafka = Kafka::start().await?;
    let world = World::on_kafka(&kafka, 1).await?;
    kafka.kill(0).await?;
    let service = world.service(&[])?;
    let shown = world.shows("stalled", "cannot reach Kafka").await?;
    assert!(shown["lag"].is_null(), "{shown}");
    service.terminate().await?;
    let log = service.log();
    assert!(!log.contains("could not leave the group"), "{log}");
    assert!(log.lines().count() < 20, "{log}");
    Ok(())
}
