//! A leader dies, freezes or leaves, and another carries on.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::rig::{BRISK, Rig, check_once, first_arrivals};

const RECOVERY_STEPS: [&str; 4] = ["lease_taken", "producer_ready", "marker_read", "recovered"];
const BATCH_STEPS: [&str; 8] = [
    "claimed",
    "fetched",
    "begun",
    "sent",
    "acknowledged",
    "marked",
    "committed",
    "settled",
];
const ONCE: &str = "exactly-once";

/// Strikes a leader at `step`, lets another take over, and then lets the first run on if it can.
async fn strike(signal: &str, step: &str, delivery: &str) -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(3).await?;
    rig.stage(&topic, 0..600).await?;
    let flags = format!("{BRISK} --batch-events 100 --delivery {delivery}");
    let occurrence = if RECOVERY_STEPS.contains(&step) {
        // Gives recovery something to decide: one batch in Kafka, and the next one claimed.
        rig.struck_relay("SIGKILL:committed:2", &flags).await?;
        1
    } else {
        2
    };
    let victim = rig
        .struck_relay(&format!("{signal}:{step}:{occurrence}"), &flags)
        .await?;
    let _successor = rig.leader(&flags).await?;
    rig.stage(&topic, 600..700).await?;
    rig.published(&topic, 700).await?;
    if signal == "SIGSTOP" {
        victim.thaw()?;
        rig.stage(&topic, 700..750).await?;
        victim.wait_for_log("standing by").await?;
    } else {
        rig.stage(&topic, 700..750).await?;
    }
    rig.stage(&topic, 750..800).await?;
    let records = rig.published(&topic, 800).await?;
    check_once(
        &if delivery == ONCE {
            records
        } else {
            first_arrivals(records)
        },
        0..800,
    )
}

async fn strike_at_each(signal: &str, steps: &[&str], delivery: &str) -> Result<()> {
    let case = async |step| {
        strike(signal, step, delivery)
            .await
            .with_context(|| format!("{signal} at {step}"))
    };
    stream::iter(steps)
        .map(|step| case(*step))
        .buffer_unordered(4)
        .try_collect()
        .await
}

#[tokio::test]
async fn a_crash_at_any_step_loses_and_repeats_nothing() -> Result<()> {
    strike_at_each(
        "SIGKILL",
        &[&RECOVERY_STEPS[..], &BATCH_STEPS].concat(),
        ONCE,
    )
    .await
}

#[tokio::test]
async fn r7_a_leader_frozen_at_any_step_neither_blocks_nor_repeats_its_successor() -> Result<()> {
    strike_at_each(
        "SIGSTOP",
        &[&RECOVERY_STEPS[..], &BATCH_STEPS].concat(),
        ONCE,
    )
    .await
}

#[tokio::test]
async fn at_least_once_keeps_first_arrivals_in_order_through_crashes_and_freezes() -> Result<()> {
    for signal in ["SIGKILL", "SIGSTOP"] {
        strike_at_each(
            signal,
            &["fetched", "sent", "acknowledged", "committed"],
            "at-least-once",
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn at_least_once_resends_a_batch_with_the_same_ids() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    rig.stage(&topic, 0..10).await?;
    let flags = format!("{BRISK} --delivery at-least-once");
    rig.struck_relay("SIGKILL:committed:1", &flags).await?;
    let _relay = rig.relay(&flags)?;
    let records = rig.published(&topic, 20).await?;
    assert_eq!(records.len(), 20);
    check_once(&first_arrivals(records), 0..10)
}

#[tokio::test]
async fn a_terminated_leader_finishes_its_batch_and_hands_over_without_waiting_for_the_lease()
-> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    let flags = "--lease 1h --batch-events 20";
    let leader = rig.leader(flags).await?;
    let standbys = [rig.relay(flags)?, rig.relay(flags)?];
    for standby in &standbys {
        standby.wait_for_log("standing by").await?;
    }
    rig.stage(&topic, 0..3000).await?;
    rig.kafka.wait_for_records(&topic, 1).await?;
    assert!(leader.terminate().await?.success());
    rig.stage(&topic, 3000..3100).await?;
    rig.expect_once(&topic, 3100).await?;
    assert_eq!(
        standbys
            .iter()
            .filter(|relay| relay.log().contains("leading"))
            .count(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_leader_frozen_amid_a_large_fetch_holds_no_lock() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    let proxy = oncebox_harness::Proxy::to(rig.database.port())?;
    let through_proxy = rig.via(proxy.port()).await?;
    let leader = through_proxy.leader(BRISK).await?;
    let pid = nix::unistd::Pid::from_raw(leader.pid() as i32);
    let frozen = proxy.on_request(oncebox_harness::Mishap::SwallowReply, move |chunk| {
        oncebox_harness::contains(chunk, "relay_fetch")
            && nix::sys::signal::kill(pid, nix::sys::signal::SIGSTOP).is_ok()
    });
    rig.sql(&format!("select oncebox.stage('{topic}', n, n::text, jsonb_build_object('h', repeat('x', 900000))) from generate_series(0, 15) n")).await?;
    frozen.fired().await?;
    let _successor = rig.leader(BRISK).await?;
    rig.expect_once(&topic, 16).await
}
