//! Advice for a topic names the true cause, and a topic without brokers holds only itself.

use anyhow::Result;
use oncebox_harness::{Kafka, eventually, unique_name};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, Producer};

use crate::rig::{BRISK, Rig, check_once, first_arrivals, noise};

async fn advice(rig: &Rig<'_>, table: &str, topic: &str) -> Result<String> {
    let query = format!("select error from oncebox.{table} where topic = '{topic}'");
    rig.until(&format!("exists ({query})")).await?;
    rig.value(&query).await
}

#[tokio::test]
async fn a_name_that_collides_is_not_met_with_advice_to_create_it() -> Result<()> {
    for flags in ["", "--create-topics"] {
        let rig = Rig::new().await?;
        let prefix = rig.kafka.topic_name();
        let (existing, wanted) = (format!("{prefix}.paid"), format!("{prefix}_paid"));
        rig.kafka.create_topic(&existing, 1, &[]).await?;
        rig.stage(&wanted, 0..1).await?;
        let _relay = rig.relay(flags)?;
        let held = advice(&rig, "outbox_held_topic", &wanted).await?;
        for said in [
            held,
            rig.fails(3, &format!("check --topic {wanted}")).await?,
        ] {
            assert!(
                said.contains(&format!("beside the topic {existing}")),
                "{said}"
            );
        }

        rig.kafka
            .create_topic(&format!("oncebox-{prefix}.2"), 1, &[])
            .await?;
        let other = Rig::new().await?;
        let relay = other.relay(&format!("--name {prefix}_2"))?;
        relay.wait_for_log("another --name").await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_internal_topic_and_a_small_segment_are_named() -> Result<()> {
    let rig = Rig::new().await?;
    let settings = [
        ("segment.bytes", "1048576"),
        ("max.message.bytes", "9000000"),
    ];
    let topic = rig.kafka.topic_with(1, &settings).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'k', {})",
        noise(1_500_000)
    ))
    .await?;
    let _relay = rig.relay("")?;
    let said = advice(&rig, "outbox_held_event", &topic).await?;
    assert!(said.contains("raise the topic's segment.bytes"), "{said}");

    rig.stage("__transaction_state", 0..1).await?;
    let said = advice(&rig, "outbox_held_topic", "__transaction_state").await?;
    assert!(said.contains("Kafka's own"), "{said}");
    Ok(())
}

#[tokio::test]
async fn the_marker_gets_three_replicas_and_a_topic_without_its_brokers_holds_only_itself()
-> Result<()> {
    let kafka = Kafka::builder()
        .brokers(3)
        .default_property("default.replication.factor")
        .default_property("min.insync.replicas")
        .start()
        .await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let topics = [
        NewTopic::new("alone", 1, TopicReplication::Variable(&[&[2]])),
        NewTopic::new("short", 1, TopicReplication::Variable(&[&[0, 2]]))
            .set("min.insync.replicas", "2"),
        NewTopic::new("healthy", 1, TopicReplication::Variable(&[&[0]])),
    ];
    kafka
        .admin()?
        .create_topics(&topics, &AdminOptions::new())
        .await?;
    let name = unique_name("relay");
    let relay = rig.relay(&format!("{BRISK} --name {name}"))?;
    rig.stage("healthy", 0..1).await?;
    rig.expect_once("healthy", 1).await?;

    let marker_topic = format!("oncebox-{name}");
    let client: BaseProducer = kafka.client_config().create()?;
    let timeout = oncebox_harness::TIMEOUT;
    let metadata = client
        .client()
        .fetch_metadata(Some(&marker_topic), timeout)?;
    assert_eq!(metadata.topics()[0].partitions()[0].replicas().len(), 3);
    assert_eq!(
        kafka.topic_config(&marker_topic).await?["min.insync.replicas"],
        "2"
    );

    kafka.kill(2).await?;
    eventually("the topic has no leader", || async {
        Ok(kafka.leaders("alone").await? == [-1])
    })
    .await?;
    rig.stage("alone", 0..10).await?;
    rig.stage("healthy", 1..10).await?;
    if Kafka::starts_before_4() {
        // These brokers keep a transaction open until each of its partitions has a leader.
        relay
            .wait_for_log("The last transaction cannot end")
            .await?;
    } else {
        rig.expect_once("healthy", 10).await?;
        let said = advice(&rig, "outbox_held_topic", "alone").await?;
        assert!(said.contains("has no leader"), "{said}");
    }

    // Without a transaction, a topic that is short of replicas holds only itself.
    let plain = Rig::on_kafka(&kafka).await?;
    let _plain_relay = plain.relay(&format!("{BRISK} --delivery at-least-once"))?;
    plain.stage("short", 10..20).await?;
    let said = advice(&plain, "outbox_held_topic", "short").await?;
    assert!(said.contains("min.insync.replicas"), "{said}");
    // A transaction cannot even be aborted there, so all that the relay can do is to say so.
    rig.stage("short", 0..10).await?;
    relay
        .wait_for_log("The last transaction cannot end")
        .await?;
    assert_eq!(rig.count("outbox_held_event").await?, 0);

    kafka.restart(2).await?;
    rig.expect_once("alone", 10).await?;
    rig.expect_once("healthy", 10).await?;
    plain.published("short", 10).await?;
    check_once(&first_arrivals(rig.published("short", 20).await?), 0..20)
}
