//! The `read_committed` consumer that decides whether a run counts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use oncebox_harness::{Kafka, TIMEOUT};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, Message};
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::workload::{Arrivals, Workload};

/// How long the topics must stay quiet after the last event, so that a late copy shows.
const QUIET: Duration = Duration::from_millis(300);

pub(crate) struct Reader {
    consumer: BaseConsumer,
    topics: Vec<String>,
    workload: Workload,
}

/// What a reader saw of a run that passed.
pub(crate) struct Reading {
    /// From the broker's appending the first event to its appending the last.
    pub(crate) span: Duration,
    /// From staging to reading, by event number. Meaningful only for a reader that ran meanwhile.
    pub(crate) latencies: Vec<Duration>,
}

impl Reader {
    pub(crate) fn new(kafka: &Kafka, topics: &[String], workload: Workload) -> Result<Self> {
        let consumer = kafka
            .client_config()
            .set("group.id", "bench-never-joins")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .set("fetch.wait.max.ms", "100")
            .set("fetch.queue.backoff.ms", "10")
            .create()?;
        let topics = topics.to_vec();
        Ok(Self {
            consumer,
            topics,
            workload,
        })
    }

    /// Starts reading beside the writers.
    pub(crate) fn follow(self) -> JoinHandle<Result<Reading>> {
        spawn_blocking(move || self.read())
    }

    /// Watches only the end offsets until the events are about all there, and reads them then, so
    /// that checking takes no CPU from the contender.
    pub(crate) async fn read_afterwards(self) -> Result<Reading> {
        spawn_blocking(move || {
            let (mut offsets, mut progressed) = (0, Instant::now());
            while offsets < self.workload.events {
                ensure!(
                    progressed.elapsed() < TIMEOUT,
                    "publishing stalled after {offsets} records"
                );
                std::thread::sleep(Duration::from_millis(200));
                let now = self.sum_of_end_offsets()?;
                if now > offsets {
                    (offsets, progressed) = (now, Instant::now());
                }
            }
            self.read()
        })
        .await?
    }

    fn sum_of_end_offsets(&self) -> Result<u64> {
        let ends = self
            .consumer
            .offsets_for_times(self.partitions(Offset::End)?, TIMEOUT)?;
        let ends = ends
            .elements()
            .into_iter()
            .filter_map(|end| end.offset().to_raw());
        Ok(ends.filter_map(|end| u64::try_from(end).ok()).sum())
    }

    fn partitions(&self, offset: Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for topic in &self.topics {
            list.add_partition_range(topic, 0, self.workload.partitions - 1);
        }
        list.set_all_offsets(offset)?;
        Ok(list)
    }

    fn read(&self) -> Result<Reading> {
        self.consumer.assign(&self.partitions(Offset::Beginning)?)?;
        let events = self.workload.events;
        let mut arrivals = Arrivals::new(&self.workload);
        let mut latencies = vec![Duration::ZERO; events as usize];
        let (mut first, mut last) = (i64::MAX, i64::MIN);
        while let Some(record) = self.consumer.poll(if arrivals.seen < events {
            TIMEOUT
        } else {
            QUIET
        }) {
            let record = record?;
            let (key, payload) = (record.key().unwrap_or_default(), record.payload());
            let (number, age) = self.workload.read(key, payload.unwrap_or_default())?;
            arrivals.accept(number)?;
            let topic = self.workload.topic(number, &self.topics);
            ensure!(
                record.topic() == topic,
                "event {number} is on another topic"
            );
            let has_id = record
                .headers()
                .is_some_and(|all| all.iter().any(|h| h.key == "id"));
            ensure!(has_id, "event {number} has no id");

            latencies[number as usize] = age;
            let appended = record
                .timestamp()
                .to_millis()
                .context("a record has no time")?;
            (first, last) = (first.min(appended), last.max(appended));
        }
        ensure!(
            arrivals.seen == events,
            "only {} of {events} events arrived",
            arrivals.seen
        );
        let span = Duration::from_millis(last.abs_diff(first).max(1));
        Ok(Reading { span, latencies })
    }
}
