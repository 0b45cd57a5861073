//! Reads a topic's committed records up to a known end, or fails.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{self, Role};
use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};

use super::producer::Producer;
use crate::fault::Fault;

const ALLOW_READ: &str = "allow this Kafka user Read on it";

/// Its methods block.
pub(crate) struct Reader<'a> {
    producer: &'a Producer,
    topic: &'a str,
    committed: BaseConsumer<kafka::Context>,
    /// A `read_committed` client would report the first open transaction as the end.
    uncommitted: BaseConsumer<kafka::Context>,
}

impl<'a> Reader<'a> {
    /// `producer` lends its settings, and must have found the topic.
    pub(crate) fn open(producer: &'a Producer, topic: &'a str) -> Result<Self, Fault> {
        let consumer = |isolation| {
            let settings = &producer.config.kafka;
            let mut client = settings.config(Role::Consumer, &[("client.id", "oncebox")]);
            client
                // librdkafka wants a group even to assign. It is never joined or committed to.
                .set("group.id", "oncebox-reader")
                .set("enable.auto.commit", "false")
                .set("enable.partition.eof", "true")
                .set("auto.offset.reset", "error")
                .set("allow.auto.create.topics", "false")
                .set("fetch.wait.max.ms", "10")
                .set("fetch.queue.backoff.ms", "10")
                .set("isolation.level", isolation);
            let consumer: BaseConsumer<_> = client
                .create_with_context(settings.context())
                .map_err(kafka::creation_error)?;
            // Serves the token callback, if there is one.
            let _ = consumer.poll(Duration::from_millis(1));
            Ok::<_, Fault>(consumer)
        };
        Ok(Self {
            producer,
            topic,
            committed: consumer("read_committed")?,
            uncommitted: consumer("read_uncommitted")?,
        })
    }

    /// All of a partition's offsets, those of open transactions included.
    pub(crate) fn offsets(&self, partition: i32) -> Result<Range<i64>, Fault> {
        let watermarks =
            self.uncommitted
                .fetch_watermarks(self.topic, partition, self.producer.config.timeout);
        watermarks
            .map(|(start, end)| start..end)
            .map_err(|error| self.fault(error))
    }

    /// Whether a transaction that began before `end` is still open.
    pub(super) fn is_blocked(&self, partition: i32, end: i64) -> bool {
        self.committed
            .fetch_watermarks(self.topic, partition, self.producer.config.timeout)
            .is_ok_and(|(_, last_stable)| last_stable < end)
    }

    /// Fails unless we may read the partition. Only a fetch tells, even if there is nothing to read.
    pub(crate) fn check_right(&self, partition: i32) -> Result<(), Fault> {
        self.assign(&self.uncommitted, partition, Offset::End)?;
        let started = Instant::now();
        while started.elapsed() < self.producer.config.timeout {
            self.producer.dismissal.check()?;
            match self.uncommitted.poll(Duration::from_millis(100)) {
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                Some(Err(error)) if is_forbidden(&error) => return Err(self.fault(ALLOW_READ)),
                _ => {}
            }
        }
        Err(self.fault("no answer"))
    }

    /// Visits the committed records at these offsets, in order.
    pub(crate) fn read(
        &self,
        partition: i32,
        offsets: Range<i64>,
        mut visit: impl FnMut(&BorrowedMessage<'_>),
    ) -> Result<(), Fault> {
        self.assign(&self.committed, partition, Offset::Offset(offsets.start))?;
        let (mut position, mut moved) = (offsets.start, Instant::now());
        while position < offsets.end {
            self.producer.dismissal.check()?;
            let reached = match self.committed.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => {
                    if offsets.contains(&record.offset()) {
                        visit(&record);
                    }
                    record.offset() + 1
                }
                Some(Err(error)) if is_forbidden(&error) => return Err(self.fault(ALLOW_READ)),
                // A log can end with a control record, which only the position shows. Other errors
                // pass by themselves or run into the deadline.
                _ => self.position()?,
            };
            if reached > position {
                (position, moved) = (reached, Instant::now());
            } else if moved.elapsed() > self.producer.config.timeout {
                return Err(self.fault(
                    "it stops short of its end, perhaps behind another producer's open transaction: if this \
                     lasts, look for it with kafka-transactions.sh find-hanging",
                ));
            }
        }
        // A client remembers its position in a partition until it is unassigned.
        self.committed.unassign().map_err(|error| self.fault(error))
    }

    fn assign(
        &self,
        consumer: &BaseConsumer<kafka::Context>,
        partition: i32,
        offset: Offset,
    ) -> Result<(), Fault> {
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(self.topic, partition, offset)
            .and_then(|()| consumer.assign(&assignment))
            .map_err(|error| self.fault(error))
    }

    fn position(&self) -> Result<i64, Fault> {
        let list = self
            .committed
            .position()
            .map_err(|error| self.fault(error))?;
        Ok(
            match list.elements().first().map(|element| element.offset()) {
                Some(Offset::Offset(offset)) => offset,
                _ => 0,
            },
        )
    }

    fn fault(&self, error: impl std::fmt::Display) -> Fault {
        self.producer
            .fault(&format!("read the topic {}", self.topic), error)
    }
}

fn is_forbidden(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed)
}
