//! Members that come, go, stall and die, under each rebalance protocol.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::eventually;

use crate::{
    script,
    world::{Running, WAITING_CLAIMS, World, numbered, record},
};

const EAGER: &[&str] = &[
    "-X",
    "partition.assignment.strategy",
    "range",
    "-X",
    "session.timeout.ms",
    "6000",
];
const COOPERATIVE: &[&str] = &["-X", "session.timeout.ms", "6000"];
const KIP_848: &[&str] = &["-X", "group.protocol", "consumer"];

#[tokio::test]
async fn i7_a_slow_offset_is_never_passed_under_eager_rebalancing() -> Result<()> {
    a_slow_offset_is_never_passed(EAGER).await
}

#[tokio::test]
async fn i7_a_slow_offset_is_never_passed_under_cooperative_rebalancing() -> Result<()> {
    a_slow_offset_is_never_passed(COOPERATIVE).await
}

#[tokio::test]
async fn i7_a_slow_offset_is_never_passed_under_kip_848() -> Result<()> {
    a_slow_offset_is_never_passed(KIP_848).await
}

async fn a_slow_offset_is_never_passed(protocol: &[&str]) -> Result<()> {
    let world = World::new(2).await?;
    let arguments = [protocol, &["--grace-period", "2s"]].concat();
    let spread = |values: std::ops::Range<usize>| {
        values.flat_map(|value| {
            (0..4).map(move |key| record(&format!("k{key}"), value).partition(key % 2))
        })
    };
    // Offset 10 of partition 0 is slow, so the group can reach 10 there and the end in partition 1.
    world
        .produce(spread(0..5).chain([record("slow", 0).partition(0).header("do", "wait")]))
        .await?;
    let check = async |from: usize| -> Result<()> {
        world.produce(spread(from..from + 5)).await?;
        world.db.wait_for(4 * (from as i64 + 5), "effects").await?;
        world.wait_for_commit(10 + 2 * (from as i64 + 5)).await?;
        assert_eq!(
            world
                .db
                .count("oncebox.inbox_offsets where partition = 0 and next_offset = 10")
                .await?,
            1
        );
        Ok(())
    };

    let first = world.service(&arguments)?;
    check(5).await?;
    let second = world.service(&arguments)?;
    second.wait_for_log("partition assigned").await?;
    check(10).await?;
    assert!(first.terminate().await?.success());
    check(15).await?;
    second.kill().await?;
    let third = world.service(&arguments)?;
    check(20).await?;

    world.db.mend().await?;
    world.wait_for_commit(101).await?;
    assert!(third.terminate().await?.success());
    assert_eq!(world.db.values("slow").await?, ["0"]);
    world
        .db
        .execute("delete from effects where key = 'slow'")
        .await?;
    world.db.assert_numbered(4, 25).await
}

#[tokio::test]
async fn i6_a_handler_may_outlast_the_poll_interval() -> Result<()> {
    let world = World::new(1).await?;
    world
        .produce(
            [record("k0", 0).header("do", "wait")]
                .into_iter()
                .chain(numbered(1, 1..50)),
        )
        .await?;
    // The buffer fills, so the consumer has to pause and go on polling.
    let builder = world
        .consumer()
        .buffer(4, 1 << 20)
        .handler_timeout(Duration::from_secs(600));
    let builder = builder
        .kafka_setting("session.timeout.ms", "6000")
        .kafka_setting("max.poll.interval.ms", "6000");
    let consumer = Running::start(builder.build(script::handle)?);
    world.db.wait_for(1, "pg_stat_activity where datname = current_database() and xact_start < now() - interval '9 s'").await?;
    let starts = world
        .db
        .number("select starts::bigint from oncebox.inbox_offsets")
        .await?;
    assert_eq!(
        (starts, world.db.count(WAITING_CLAIMS).await?),
        (1, 0),
        "the partition was assigned again"
    );
    world.db.mend().await?;
    world.wait_for_commit(50).await?;
    assert_eq!(world.db.tries().await?, 1);
    consumer.stop().await?;
    world.db.assert_numbered(1, 50).await
}

#[tokio::test]
async fn i6_a_frozen_member_is_replaced_and_does_no_harm_when_it_wakes() -> Result<()> {
    let world = World::new(1).await?;
    let arguments = [COOPERATIVE, &["--handler-timeout", "5s"]].concat();
    world
        .produce(
            numbered(3, 0..1)
                .map(|record| record.header("do", "wait"))
                .chain(numbered(3, 1..200)),
        )
        .await?;
    let frozen = world.service(&arguments)?;
    world.db.wait_for_tries(3).await?;
    frozen.freeze()?;
    world.db.mend().await?;

    // It holds three claims, which Postgres must take from it, and has every message in memory.
    let successor = world.service(&arguments)?;
    successor.wait_for_log("partition assigned").await?;
    world.db.wait_for(1, "effects").await?;
    frozen.thaw()?;
    world.produce(numbered(3, 200..220)).await?;
    world.wait_for_commit(660).await?;
    eventually("the first member notices", || async {
        Ok(frozen.log().contains("partition released"))
    })
    .await?;
    assert!(frozen.terminate().await?.success() && successor.terminate().await?.success());
    world.db.assert_numbered(3, 220).await
}
