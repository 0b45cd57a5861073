//! The bridge from a real RabbitMQ queue to Kafka.

use std::{process::Command, time::Duration};

use anyhow::Result;
use lapin::{BasicProperties, Connection, ConnectionProperties, options::QueueDeclareOptions};
use oncebox_harness::{Mishap, Process, Proxy, RabbitMq, eventually};

use crate::rig::{Rig, payloads};

/// The class and the method of AMQP's `basic.ack`.
const ACK: &[u8] = &[0, 60, 0, 80];
const MESSAGES: usize = 200;

#[tokio::test]
async fn a_bridge_that_is_killed_between_commit_and_acknowledgement_passes_each_message_once()
-> Result<()> {
    let (rig, rabbit) = tokio::try_join!(Rig::new(), RabbitMq::start())?;
    let (topic, proxy) = (rig.kafka.topic(2).await?, Proxy::to(rabbit.port())?);
    let url = |port| format!("amqp://guest:guest@127.0.0.1:{port}/%2f");
    let connection =
        Connection::connect(&url(rabbit.port()), ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    let waiting = async || {
        let durable = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        anyhow::Ok(
            channel
                .queue_declare("orders".into(), durable, Default::default())
                .await?
                .message_count(),
        )
    };
    waiting().await?;
    // The sender resends the first ten.
    for number in (0..MESSAGES).chain(0..10).map(|number| number.to_string()) {
        let properties = BasicProperties::default().with_message_id(number.as_str().into());
        channel
            .basic_publish(
                "".into(),
                "orders".into(),
                Default::default(),
                number.as_bytes(),
                properties,
            )
            .await?;
    }
    let bridge = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-rabbitmq"));
        command
            .args(["orders", &topic])
            .env("AMQP_URL", url(proxy.port()));
        command
            .env("DATABASE_URL", rig.database.url())
            .env("KAFKA_BROKERS", rig.kafka.brokers());
        Process::spawn("bridge", command)
    };

    // The first acknowledgement, and so every later one, is held back until the bridge is dead.
    let acknowledgement = proxy.on_request(Mishap::Delay(Duration::from_secs(3600)), |bytes| {
        bytes.windows(ACK.len()).any(|window| window == ACK)
    });
    let doomed = bridge()?;
    acknowledgement.fired().await?;
    doomed.kill().await?;
    proxy.cut();
    assert!(rig.count("inbox").await? > 0);
    eventually("RabbitMQ has all messages still", || async {
        Ok(waiting().await? as usize == MESSAGES + 10)
    })
    .await?;

    let bridge = bridge()?;
    let properties = BasicProperties::default().with_message_id("last".into());
    channel
        .basic_publish(
            "".into(),
            "orders".into(),
            Default::default(),
            b"last",
            properties,
        )
        .await?;
    rig.until("exists (select from oncebox.inbox where id = 'last')")
        .await?;
    let expected: Vec<_> = (0..MESSAGES)
        .map(|number| number.to_string())
        .chain(["last".to_owned()])
        .collect();
    assert_eq!(
        payloads(&rig.published(&topic, MESSAGES + 1).await?),
        expected
    );
    assert!(bridge.terminate().await?.success());
    assert_eq!(waiting().await?, 0);
    Ok(())
}
