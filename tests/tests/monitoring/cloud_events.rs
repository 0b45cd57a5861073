//! `Event::cloud_event`, read back by the CloudEvents project's own Java SDK.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use oncebox_harness::{Jars, KAFKA_VERSION, run};
use oncebox_outbox::{Event, Outbox};

use crate::rig::Rig;

#[tokio::test]
async fn the_sdk_reads_our_record_as_a_binary_mode_event() -> Result<()> {
    let rig = Rig::new().await?;
    let (kafka, _relay) = (rig.kafka, rig.relay("")?);
    let (topic, time) = (kafka.topic(1).await?, SystemTime::now());
    let mut client = rig.database.connect().await?;
    let tx = client.transaction().await?;
    let event = Event::json(&topic, &[1, 2])?
        .cloud_event("/shop/orders", "com.example.order.paid")
        .timestamp(time);
    let id = Outbox::new().stage(&tx, event).await?;
    tx.commit().await?;

    let jars = Jars::resolve(&[
        &format!("org.apache.kafka:kafka-clients:{KAFKA_VERSION}"),
        "io.cloudevents:cloudevents-kafka:4.0.1",
    ])
    .await?;
    let mut reader = jars
        .program(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/monitoring/CloudEventReader.java"
        ))
        .await?;
    let seen = run(reader.arg(kafka.brokers()).arg(&topic)).await?;
    let seconds = time.duration_since(UNIX_EPOCH)?.as_secs();
    assert_eq!(
        seen.trim(),
        format!("1.0 {id} /shop/orders com.example.order.paid {seconds} application/json [1,2]")
    );
    Ok(())
}
