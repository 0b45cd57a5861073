//! Recovery reads the right marker, or admits that it cannot.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Kafka, NewRecord, TIMEOUT, eventually, unique_name};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::rig::{BRISK, Rig, check_once, first_arrivals};

/// Leaves ten events in Kafka and still in the outbox, and returns their topic and the relay's name.
async fn die_after_commit(rig: &Rig<'_>) -> Result<(String, String)> {
    let (topic, name) = (rig.kafka.topic(1).await?, unique_name("relay"));
    rig.stage(&topic, 0..10).await?;
    rig.struck_relay("SIGKILL:committed:1", &format!("{BRISK} --name {name}"))
        .await?;
    Ok((topic, name))
}

#[tokio::test]
async fn a_new_name_or_delivery_mode_still_honours_the_old_marker() -> Result<()> {
    for flags in [
        format!("--name {}", unique_name("other")),
        "--delivery at-least-once".to_owned(),
    ] {
        let rig = Rig::new().await?;
        let (topic, _) = die_after_commit(&rig).await?;
        let _relay = rig.relay(&flags)?;
        rig.expect_once(&topic, 10).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_marker_far_from_the_end_of_its_topic_is_found() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, name) = die_after_commit(&rig).await?;
    let litter = (0..3000).map(|_| NewRecord::new("litter").key("stranger"));
    rig.kafka
        .produce(&format!("oncebox-{name}"), litter)
        .await?;
    let _relay = rig.relay(&format!("--name {name}"))?;
    rig.expect_once(&topic, 10).await
}

#[tokio::test]
async fn a_marker_behind_a_strangers_open_transaction_is_waited_for() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, name) = (rig.kafka.topic(1).await?, unique_name("relay"));
    let marker_topic = format!("oncebox-{name}");
    rig.kafka
        .create_topic(&marker_topic, 1, &[("cleanup.policy", "compact")])
        .await?;

    let mut config = rig.kafka.client_config();
    let stranger: BaseProducer = config
        .set("transactional.id", unique_name("stranger"))
        .set("transaction.timeout.ms", "600000")
        .create()?;
    stranger.init_transactions(TIMEOUT)?;
    stranger.begin_transaction()?;
    stranger
        .send(BaseRecord::to(&marker_topic).key("k").payload("v"))
        .map_err(|(error, _)| error)?;
    stranger.flush(TIMEOUT)?;

    let flags = format!("{BRISK} --name {name}");
    rig.stage(&topic, 0..10).await?;
    rig.struck_relay("SIGKILL:committed:1", &flags).await?;
    let relay = rig.relay(&flags)?;
    relay
        .wait_for_log("another producer's open transaction")
        .await?;
    assert_eq!(rig.count("outbox").await?, 10);
    stranger.abort_transaction(Duration::from_secs(60))?;
    rig.expect_once(&topic, 10).await
}

#[tokio::test]
async fn a_transaction_that_the_broker_left_hanging_is_aborted_and_its_batch_resent() -> Result<()>
{
    let kafka = Kafka::builder().brokers(3).start().await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let topic = kafka.topic(1).await?;
    let lone_replica = TopicReplication::Variable(&[&[2]]);
    let marker_topic =
        NewTopic::new("oncebox-lone", 1, lone_replica).set("cleanup.policy", "compact");
    kafka
        .admin()?
        .create_topics([&marker_topic], &AdminOptions::new())
        .await?;
    let led_by = async |broker| Ok(kafka.leaders("oncebox-lone").await? == [broker]);
    eventually("the marker topic is there", || led_by(2)).await?;
    rig.stage(&topic, 0..10).await?;
    rig.struck_relay("SIGKILL:marked:1", "--name lone --lease 1s --timeout 5m")
        .await?;

    // Ended while it has no leader, the transaction is never closed on the marker's partition.
    kafka.kill(2).await?;
    eventually("the marker topic has no leader", || led_by(-1)).await?;
    let mut config = kafka.client_config();
    let fencer: BaseProducer = config.set("transactional.id", "oncebox-lone").create()?;
    tokio::task::spawn_blocking(move || fencer.init_transactions(TIMEOUT)).await??;
    kafka.restart(2).await?;

    let relay = rig.relay(&format!("{BRISK} --name lone"))?;
    relay.wait_for_log("stops short of its end").await?;
    rig.expect_once(&topic, 10).await
}

#[tokio::test]
async fn without_its_marker_a_batch_is_sent_again_rather_than_skipped() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, name) = die_after_commit(&rig).await?;
    rig.kafka
        .wait_for_records(&format!("oncebox-{name}"), 2)
        .await?;
    rig.kafka.delete_topic(&format!("oncebox-{name}")).await?;
    let _relay = rig.relay(&format!("--name {name}"))?;
    check_once(&first_arrivals(rig.published(&topic, 20).await?), 0..10)
}

#[tokio::test]
async fn a_marker_topic_that_could_expire_is_refused_until_it_is_mended() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, name) = (rig.kafka.topic(1).await?, unique_name("relay"));
    let marker_topic = format!("oncebox-{name}");
    rig.kafka
        .create_topic(&marker_topic, 1, &[("cleanup.policy", "compact,delete")])
        .await?;
    rig.stage(&topic, 0..10).await?;
    let relay = rig.relay(&format!("--name {name}"))?;
    relay.wait_for_log("set cleanup.policy=compact").await?;
    assert!(rig.kafka.read_uncommitted(&topic).await?.is_empty());
    rig.kafka
        .alter_topic(&marker_topic, "cleanup.policy", "compact")
        .await?;
    rig.expect_once(&topic, 10).await
}

#[tokio::test]
async fn a_batch_that_shrank_for_its_marker_grows_back() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, name) = (rig.kafka.topic(16).await?, unique_name("relay"));
    let marker_topic = format!("oncebox-{name}");
    let settings = [("cleanup.policy", "compact"), ("max.message.bytes", "300")];
    rig.kafka.create_topic(&marker_topic, 1, &settings).await?;
    // Events that were settled together were kept at the same time.
    let largest = "select max(count) from (select count(*) from oncebox.outbox_published group by published_at) batches";
    rig.stage(&topic, 0..50).await?;
    let flags = format!("--name {name} --keep-published 1h --batch-events 500");
    let _relay = rig.relay(&format!("{flags} -X compression.type=none"))?;
    rig.expect_once(&topic, 50).await?;
    assert!(rig.value::<i64>(largest).await? < 50);

    rig.kafka
        .alter_topic(&marker_topic, "max.message.bytes", "1000000")
        .await?;
    rig.stage(&topic, 50..4000).await?;
    rig.expect_once(&topic, 4000).await?;
    let largest: i64 = rig.value(largest).await?;
    assert!(largest >= 500, "{largest}");
    Ok(())
}
