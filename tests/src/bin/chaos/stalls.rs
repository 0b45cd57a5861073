//! How long the pipeline stood still, as a `read_committed` consumer at its end saw it.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::Kafka;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::bank::PARTITIONS;
use crate::workload::Stop;

/// A pause shorter than this is the pipeline's ordinary rhythm.
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stalls {
    pub(crate) longest: Duration,
    pub(crate) total: Duration,
}

/// Measures the pauses between a topic's records, from the first record until it is time to stop.
/// Each record notifies `flow`.
pub(crate) async fn watch(
    kafka: &Kafka,
    topic: &str,
    flow: &Notify,
    mut stop: Stop,
) -> Result<Stalls> {
    // Quick to leave a frozen broker, so that the stalls are the pipeline's and not its own.
    let consumer: StreamConsumer = (kafka.client_config())
        .set("group.id", "stalls")
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("isolation.level", "read_committed")
        .set("fetch.min.bytes", "1000000")
        .set("fetch.wait.max.ms", "200")
        .set("socket.timeout.ms", "3000")
        .create()?;
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_range(topic, 0, PARTITIONS - 1);
    assignment.set_all_offsets(Offset::Beginning)?;
    consumer.assign(&assignment)?;

    let (mut stalls, mut last) = (Stalls::default(), None);
    loop {
        let received = tokio::select! {
            _ = stop.wait_for(|&stop| stop) => return Ok(stalls),
            received = consumer.recv() => received,
        };
        if received.is_err() {
            continue;
        }
        flow.notify_waiters();
        let pause = last.replace(Instant::now()).map(|last| last.elapsed());
        if let Some(pause) = pause.filter(|&pause| pause >= STALL) {
            stalls.total += pause;
        }
        stalls.longest = stalls.longest.max(pause.unwrap_or_default());
    }
}
