//! A bridge that takes each message of a RabbitMQ queue to a Kafka topic once.
//!
//! Set `DATABASE_URL`, `KAFKA_BROKERS` and `AMQP_URL`, run `oncebox migrate`, and then
//! `cargo run --example rabbitmq -- QUEUE TOPIC`. Senders must set the property `message_id`.

use std::env;

use anyhow::{Context, Result};
use deadpool_postgres::{Manager, Pool};
use futures_util::StreamExt;
use lapin::{Connection, ConnectionProperties, message::Delivery, options::BasicQosOptions};
use oncebox_inbox::{Inbox, Service, Stop, shutdown_signal};
use oncebox_outbox::{Event, Outbox};
use oncebox_relay::Relay;

/// How many messages RabbitMQ may send ahead.
const PREFETCH: u16 = 100;

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt::init();
    let (queue, topic) = env::args()
        .nth(1)
        .zip(env::args().nth(2))
        .context("give a queue and a topic")?;
    let database_url = env::var("DATABASE_URL")?;
    let pool = Pool::builder(Manager::new(database_url.parse()?, tokio_postgres::NoTls)).build()?;
    let inbox = Inbox::new(pool, &format!("rabbitmq:{queue}"));

    Service::new()
        .with(Relay::builder(database_url, env::var("KAFKA_BROKERS")?).build()?)
        .with(inbox.pruner())
        .with_task(async move |stop| bridge(&inbox, &queue, &topic, stop).await)
        .run(shutdown_signal())
        .await?;
    Ok(())
}

/// It ends at any error, and RabbitMQ keeps what was not acknowledged. So run it under a supervisor.
async fn bridge(inbox: &Inbox, queue: &str, topic: &str, stop: Stop) -> Result<()> {
    let connection =
        Connection::connect(&env::var("AMQP_URL")?, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .basic_qos(PREFETCH, BasicQosOptions::default())
        .await?;
    let deliveries = channel.basic_consume(
        queue.into(),
        "oncebox".into(),
        Default::default(),
        Default::default(),
    );
    let mut deliveries = deliveries.await?.take_until(stop);

    // One at a time, which keeps the queue's order.
    while let Some(delivery) = deliveries.next().await.transpose()? {
        stage_once(inbox, &delivery, topic).await?;
        // Only after the commit. If this is lost, the message comes again, and is a duplicate.
        delivery.ack(Default::default()).await?;
    }
    anyhow::ensure!(
        deliveries.take_result().is_some(),
        "RabbitMQ has cancelled the subscription"
    );
    Ok(())
}

async fn stage_once(inbox: &Inbox, delivery: &Delivery, topic: &str) -> Result<()> {
    let id = delivery.properties.message_id().as_ref();
    let id = id.context(
        "a message has no message_id: have its sender set one, and move this one out of the queue",
    )?;
    let event = Event::new(topic, &delivery.data[..]).key(delivery.routing_key.as_str());
    inbox
        .process(id.as_str(), async |tx| {
            Ok(Outbox::new().stage(tx, event).await?)
        })
        .await?;
    Ok(())
}
