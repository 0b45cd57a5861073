//! Kafka is down, loses replies, or cannot do transactions. Each test breaks a broker of its own.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use oncebox_harness::{Kafka, Mishap, is_kafka_commit};

use crate::rig::{BRISK, Rig};

#[tokio::test]
async fn r4_a_long_outage_loses_nothing_and_holds_no_key() -> Result<()> {
    let kafka = Kafka::builder().proxied().start().await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let topic = kafka.topic(3).await?;
    let flags = "--lease 1s --timeout 2s --batch-events 100";
    rig.stage(&topic, 0..2000).await?;
    let first = rig.struck_relay("SIGSTOP:acknowledged:3", flags).await?;
    // Cut off rather than killed: a lone broker that restarts with a transaction open may break
    // that transaction itself (KAFKA-20734). The chaos run kills brokers that have replicas.
    kafka.proxy(0)?.refuse();

    rig.stage(&topic, 2000..2500).await?;
    rig.until("expires_at < now() from oncebox.relay_lease")
        .await?;
    first.thaw()?;
    first.wait_for_log("cannot reach a broker").await?;
    first.kill().await?;

    let second = rig.relay(flags)?;
    second.wait_for_log("cannot reach a broker").await?;
    // Longer than every timeout, and long enough for several attempts.
    tokio::time::sleep(Duration::from_secs(7)).await;
    let log = second.log();
    let errors: Vec<_> = log
        .lines()
        .filter_map(|line| Some(line.split_once("error=")?.1))
        .collect();
    let distinct: HashSet<_> = errors.iter().collect();
    assert_eq!(errors.len(), distinct.len(), "{log}");
    assert!(
        rig.value::<String>("select problem from oncebox.relay_lease")
            .await?
            .contains("cannot reach a broker")
    );

    kafka.proxy(0)?.restore();
    rig.expect_once(&topic, 2500).await?;
    second.wait_for_log("working again").await?;

    kafka.kill(0).await?;
    rig.stage(&topic, 2500..3000).await?;
    rig.until("problem is not null from oncebox.relay_lease")
        .await?;
    kafka.restart(0).await?;
    rig.expect_once(&topic, 3000).await?;
    assert_eq!(
        rig.count("outbox_held_event").await? + rig.count("outbox_held_topic").await?,
        0
    );
    rig.until("problem is null from oncebox.relay_lease").await
}

#[tokio::test]
async fn r8_whatever_befalls_a_commit_request_nothing_is_repeated() -> Result<()> {
    let kafka = Kafka::builder().proxied().start().await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let topic = kafka.topic(2).await?;
    let _relay = rig.relay(&format!("{BRISK} --batch-events 50"))?;
    let mishaps = [
        Mishap::LoseReply,
        Mishap::SwallowReply,
        Mishap::LoseRequest,
        Mishap::Delay(Duration::from_secs(4)),
    ];
    let mut staged = 0;
    for mishap in mishaps {
        let trigger = kafka.proxy(0)?.on_request(mishap, is_kafka_commit);
        rig.stage(&topic, staged..staged + 200).await?;
        staged += 200;
        trigger.fired().await?;
        rig.expect_once(&topic, staged).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_leader_that_cannot_reach_kafka_makes_way_for_one_that_can() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let dead_end = oncebox_harness::Proxy::to(oncebox_harness::free_port()?)?;
    dead_end.swallow();
    let cut_off = rig
        .leader(&format!(
            "--lease 2s --timeout 1s --brokers {}",
            dead_end.address()
        ))
        .await?;
    let _standby = rig.relay("")?;
    rig.stage(&topic, 0..10).await?;
    rig.expect_once(&topic, 10).await?;
    cut_off.wait_for_log("standing by").await
}

#[tokio::test]
async fn a_cluster_without_transactions_is_named_with_both_fixes_and_never_used_anyway()
-> Result<()> {
    let kafka = Kafka::builder()
        .default_property("transaction.state.log.replication.factor")
        .default_property("transaction.state.log.min.isr")
        .default_property("auto.create.topics.enable")
        .start()
        .await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let (topic, typo) = (kafka.topic(1).await?, kafka.topic_name());
    rig.stage(&typo, 0..1).await?;
    rig.stage(&topic, 0..10).await?;
    let relay = rig.relay("")?;
    relay
        .wait_for_log("transaction.state.log.replication.factor")
        .await?;
    assert!(relay.log().contains("--delivery at-least-once"));
    relay.terminate().await?;
    assert!(kafka.read_uncommitted(&topic).await?.is_empty());

    let _relay = rig.relay("--delivery at-least-once")?;
    rig.expect_once(&topic, 10).await?;
    // This broker would create any topic that a client lets it.
    assert!(!kafka.topic_exists(&typo).await?);
    Ok(())
}

#[tokio::test]
async fn while_no_relay_can_reach_kafka_none_is_healthy() -> Result<()> {
    let rig = Rig::new().await?;
    let dead_end = oncebox_harness::Proxy::to(oncebox_harness::free_port()?)?;
    dead_end.swallow();
    let flags = format!("--timeout 2s --brokers {}", dead_end.address());
    let _leader = rig.leader(&format!("{flags} --lease 1h")).await?;
    let port = oncebox_harness::free_port()?;
    let standby = rig.relay(&format!("{flags} --listen 127.0.0.1:{port}"))?;
    standby.wait_for_log("standing by").await?;
    oncebox_harness::eventually("the standby names the leader's problem", || async {
        let (status, body) = crate::rig::http_get(port, "/health").await?;
        Ok(status == 503 && body.contains("cannot reach a broker"))
    })
    .await
}

#[tokio::test]
async fn settings_that_librdkafka_refuses_together_stop_the_relay_before_it_leads() -> Result<()> {
    let rig = Rig::new().await?;
    assert!(
        rig.fails(2, "relay -X socket.timeout.ms=60000")
            .await?
            .contains("socket.timeout.ms")
    );
    assert!(
        rig.value::<bool>("select duration is null from oncebox.relay_lease")
            .await?
    );
    Ok(())
}

#[tokio::test]
async fn a_batch_too_large_for_a_slow_link_gives_way_to_smaller_ones() -> Result<()> {
    let kafka = Kafka::builder()
        .proxied()
        .property(
            "transaction.abort.timed.out.transaction.cleanup.interval.ms",
            "200",
        )
        .start()
        .await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let topic = kafka.topic(1).await?;
    // Five events a round trip, so the whole backlog takes longer than a transaction may.
    let _relay = rig.relay("--timeout 2s --batch-events 400 -X batch.num.messages=1")?;
    rig.stage(&topic, 0..1).await?;
    rig.expect_once(&topic, 1).await?;
    kafka.proxy(0)?.delay(Duration::from_millis(40));
    rig.stage(&topic, 1..400).await?;
    rig.expect_once(&topic, 400).await
}
