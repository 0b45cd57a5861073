//! A producer that gets every record into Kafka once and in order, and what one feed has sent with it.

use anyhow::Result;
use oncebox_harness::Kafka;
use rdkafka::ClientConfig;
use rdkafka::producer::FutureProducer;

use crate::feed::Sent;

/// It retries for ever and in order, so every record reaches Kafka in the end.
pub(super) fn patient_producer(kafka: &Kafka) -> ClientConfig {
    let mut config = kafka.client_config();
    config
        .set("enable.idempotence", "true")
        // With more, librdkafka can report a request as delivered that a broker refused.
        .set("max.in.flight", "1")
        .set("message.timeout.ms", "0")
        .set("queue.buffering.max.messages", "0")
        .set("linger.ms", "50");
    config
}

#[derive(Default)]
pub(super) struct Line {
    pub(super) compression: &'static str,
    pub(super) producer: Option<FutureProducer>,
    /// Whether its consumer has begun.
    pub(super) is_read: bool,
    pub(super) added_partitions: i32,
    pub(super) sent: Vec<Sent>,
}

impl Line {
    pub(super) fn producer(&mut self, kafka: &Kafka) -> Result<&FutureProducer> {
        Ok(match &mut self.producer {
            Some(producer) => producer,
            none => none.insert(
                patient_producer(kafka)
                    .set("compression.type", self.compression)
                    // A log is cut between batches, so a burst needs many.
                    .set("batch.num.messages", "100")
                    .create()?,
            ),
        })
    }
}
