//! Creating, growing and deleting topics while brokers come and go.

use std::time::Duration;

use anyhow::{Result, bail};
use oncebox_harness::{Kafka, eventually};
use rdkafka::admin::{AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::{bank, feed, parcel};

const REQUEST_LIMIT: Duration = Duration::from_secs(5);
const BROKER_DEFAULT: TopicReplication<'_> = TopicReplication::Fixed(-1);

/// Makes sure that the controller has the topic. It does not wait for the brokers.
pub(crate) async fn create(kafka: &Kafka, topic: NewTopic<'_>) -> Result<()> {
    let admin = kafka.admin()?;
    eventually("the topic is created", || async {
        match admin.create_topics([&topic], &options()).await?.pop() {
            Some(Ok(_) | Err((_, Code::TopicAlreadyExists))) => Ok(true),
            refusal => bail!("{refusal:?}"),
        }
    })
    .await
}

/// Waits until the brokers have the last partition, since a producer would believe one that has not.
pub(crate) async fn grow(kafka: &Kafka, brokers: usize, name: &str, count: i32) -> Result<()> {
    let (admin, more) = (kafka.admin()?, NewPartitions::new(name, count as usize));
    eventually("the topic has grown", || async {
        match admin.create_partitions([&more], &options()).await?.pop() {
            Some(Ok(_) | Err((_, Code::InvalidPartitions))) => Ok(true),
            refusal => bail!("{refusal:?}"),
        }
    })
    .await?;
    let files = (0..brokers).map(|broker| kafka.first_segment(broker, name, count - 1));
    let files = files.collect::<Result<Vec<_>>>()?;
    let replicas = || files.iter().filter(|file| file.exists()).count();
    let are_there = || async { Ok(replicas() >= brokers.min(3)) };
    eventually("its replicas exist", are_there).await
}

/// Waits until every broker has dropped the topic, since one that has not would still take records.
pub(crate) async fn delete(kafka: &Kafka, brokers: usize, name: &str) -> Result<()> {
    let admin = kafka.admin()?;
    eventually("the topic is deleted", || async {
        match admin.delete_topics(&[name], &options()).await?.pop() {
            Some(Ok(_) | Err((_, Code::UnknownTopicOrPartition))) => Ok(true),
            refusal => bail!("{refusal:?}"),
        }
    })
    .await?;
    let replicas = (0..brokers).flat_map(|broker| {
        (0..bank::PARTITIONS).map(move |partition| kafka.first_segment(broker, name, partition))
    });
    let files = replicas.collect::<Result<Vec<_>>>()?;
    let are_gone = || async { Ok(!files.iter().any(|file| file.exists())) };
    eventually("no broker has the topic", are_gone).await
}

pub(crate) fn for_parcels(name: &str) -> NewTopic<'_> {
    NewTopic::new(name, bank::PARTITIONS, BROKER_DEFAULT)
}

/// Creates one of the feeds' topics, or the one for parcels that has a single replica.
pub(crate) async fn create_special(kafka: &Kafka, name: &str) -> Result<()> {
    let retention = feed::RETENTION.as_millis().to_string();
    let lone = |partitions| {
        NewTopic::new(name, partitions, TopicReplication::Fixed(1)).set("min.insync.replicas", "1")
    };
    let plain = NewTopic::new(name, feed::PARTITIONS, BROKER_DEFAULT);
    // Kafka compacts and deletes only the segments that it has closed.
    let topic = match name {
        parcel::LONE_TOPIC => lone(bank::PARTITIONS),
        feed::LONE => lone(feed::PARTITIONS),
        feed::COMPACTED => (plain.set("segment.ms", "4000"))
            .set("cleanup.policy", "compact")
            .set("min.cleanable.dirty.ratio", "0.01"),
        feed::EXPIRING => (plain.set("segment.ms", "4000")).set("retention.ms", &retention),
        _ => plain,
    };
    create(kafka, topic).await
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(REQUEST_LIMIT))
}
