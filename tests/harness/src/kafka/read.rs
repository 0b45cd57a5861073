//! Reading a topic from its start, with a plain consumer that shares nothing with the product.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::{Kafka, Record};
use crate::{TIMEOUT, eventually};

impl Kafka {
    /// All that a `read_committed` consumer can see now, by partition and then offset. A partition
    /// ends at its first open transaction, and a commit takes a moment to show.
    pub async fn read_committed(&self, topic: &str) -> Result<Vec<Record>> {
        self.read(topic, "read_committed", 0).await
    }

    /// All records so far, aborted and open transactions included.
    pub async fn read_uncommitted(&self, topic: &str) -> Result<Vec<Record>> {
        self.read(topic, "read_uncommitted", 0).await
    }

    /// Waits until at least `count` records are committed, then reads on to the end, so that a
    /// surplus shows. Fails when no record has come for [`TIMEOUT`].
    pub async fn wait_for_records(&self, topic: &str, count: usize) -> Result<Vec<Record>> {
        self.read(topic, "read_committed", count).await
    }

    async fn read(&self, topic: &str, isolation: &str, at_least: usize) -> Result<Vec<Record>> {
        let exists = || self.topic_exists(topic);
        eventually(&format!("the topic {topic} exists"), exists).await?;
        let mut config = self.client_config();
        config
            .set("group.id", "harness-never-joins")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("isolation.level", isolation)
            .set("auto.offset.reset", "earliest")
            .set("fetch.wait.max.ms", "20")
            .set("fetch.queue.backoff.ms", "10");
        let topic = topic.to_owned();
        tokio::task::spawn_blocking(move || read_to_end(&config, &topic, at_least)).await?
    }
}

fn read_to_end(config: &ClientConfig, topic: &str, at_least: usize) -> Result<Vec<Record>> {
    let consumer: BaseConsumer = config.create()?;
    let cluster = consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let mut assignment = TopicPartitionList::new();
    let mut unfinished = HashSet::new();
    for partition in cluster.topics().iter().flat_map(|topic| topic.partitions()) {
        assignment.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
        unfinished.insert(partition.id());
    }
    ensure!(!unfinished.is_empty(), "the topic {topic} is gone");
    consumer.assign(&assignment)?;

    let mut records = Vec::new();
    let mut last_record = Instant::now();
    let mut last_error = None;
    while records.len() < at_least || !unfinished.is_empty() {
        ensure!(
            last_record.elapsed() < TIMEOUT,
            "gave up on {topic} with {} of {at_least} records; \
             partitions not at their end: {unfinished:?}; last error: {last_error:?}",
            records.len()
        );
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                let record = Record::copy_of(&message);
                unfinished.insert(record.partition);
                records.push(record);
                last_record = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => _ = unfinished.remove(&partition),
            Some(Err(error)) => last_error = Some(error),
            None => {}
        }
    }
    records.sort_by_key(|record| (record.partition, record.offset));
    Ok(records)
}
