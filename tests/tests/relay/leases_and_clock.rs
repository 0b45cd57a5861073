//! Postgres's clock steps, and the lease, kept events and timers still get their time.

use anyhow::Result;
use oncebox_harness::Postgres;

use crate::rig::{BRISK, Rig};

const EIGHT_DAYS: i64 = 8 * 24 * 3600;

#[tokio::test]
async fn a_standby_takes_over_from_a_dead_leader_after_a_step_back() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(1).await?;
    rig.leader(BRISK).await?.kill().await?;
    postgres.offset_clock(-3600).await?;
    let status = rig.oncebox("status").await?;

    let _standby = rig.relay(BRISK)?;
    rig.stage(&topic, 0..10).await?;
    rig.expect_once(&topic, 10).await?;
    assert!(!status.contains("(pid "), "{status}");
    Ok(())
}

#[tokio::test]
async fn a_step_ahead_neither_unseats_a_leader_nor_prunes_kept_events() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(1).await?;
    let flags = "--lease 1h --keep-published 7d";
    let leader = rig.leader(flags).await?;
    let standby = rig.relay(flags)?;
    standby.wait_for_log("standing by").await?;
    rig.stage(&topic, 0..10).await?;
    rig.expect_once(&topic, 10).await?;

    // So that it cannot renew its lease first.
    leader.freeze()?;
    postgres.offset_clock(EIGHT_DAYS).await?;
    leader.thaw()?;
    rig.sql(
        "insert into oncebox.outbox_published (published_at, staged_at, id, topic)
        values (now() - interval '30 days', now(), gen_random_uuid(), 'old')",
    )
    .await?;
    rig.until("not exists (select from oncebox.outbox_published where topic = 'old')")
        .await?;
    assert_eq!(rig.count("outbox_published").await?, 10);
    assert!(!standby.log().contains("leading"), "{}", standby.log());
    Ok(())
}

#[tokio::test]
async fn a_step_ahead_fires_no_timer_early() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(1).await?;
    let schedule = |timers: u32, delay: &str| {
        format!(
            "select oncebox.schedule('{topic}', n, n::text, now() + '{delay}') from generate_series(0, {timers} - 1) n"
        )
    };
    // More than one look lists.
    rig.sql(&schedule(150, "1 day")).await?;
    let relay = rig.leader("").await?;
    postgres.offset_clock(EIGHT_DAYS).await?;
    rig.sql(&schedule(1, "1 s")).await?;
    rig.until("count(*) <= 150 from oncebox.outbox_timer")
        .await?;
    assert_eq!(rig.count("outbox_timer").await?, 150);
    relay.wait_for_log("over a minute ahead").await?;

    postgres.offset_clock(0).await?;
    rig.sql("update oncebox.outbox_timer set due_at = now() where key <> '0'")
        .await?;
    rig.until("count(*) = 1 from oncebox.outbox_timer").await?;
    rig.expect_once(&topic, 150).await
}
