//! Reads a topic's committed records up to a known end, or fails.

use std::{
    ops::{ControlFlow, Range},
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};

use super::{
    cluster::Cluster,
    context::Context,
    ffi::LoggedIn,
    settings::{Role, creation_error},
};
use crate::error::Error;

const ALLOW_READ: &str = "allow this Kafka user Read on it";

/// Its methods block.
pub struct Reader<'a> {
    cluster: &'a Cluster,
    topic: String,
    committed: LoggedIn<BaseConsumer<Context>>,
    /// A `read_committed` client would report the first open transaction as the end.
    uncommitted: LoggedIn<BaseConsumer<Context>>,
}

/// Where a partition's committed records from some time on can be.
pub struct Span {
    /// Timestamps need not ascend, so older records may lie among these.
    pub offsets: Range<i64>,
    /// Kafka has deleted the offsets below this.
    log_start: i64,
    /// Whether no record comes before these, so that the deleted ones may have been from that time too.
    is_whole_log: bool,
}

impl Span {
    /// How many offsets Kafka has deleted, if they may have been from that time.
    pub fn gone(&self) -> i64 {
        if self.is_whole_log { self.log_start } else { 0 }
    }
}

impl<'a> Reader<'a> {
    /// `cluster` lends its settings, and must have found the topic.
    pub fn open(cluster: &'a Cluster, topic: &str) -> Result<Self, Error> {
        let consumer = |isolation| {
            let settings = cluster.settings();
            let mut client = settings.config(Role::Consumer, &[("client.id", "oncebox")]);
            client
                // librdkafka wants a group even to assign. It is never joined or committed to.
                .set("group.id", "oncebox-reader")
                .set("enable.auto.commit", "false")
                .set("enable.partition.eof", "true")
                .set("auto.offset.reset", "error")
                .set("check.crcs", "true")
                .set("allow.auto.create.topics", "false")
                .set("fetch.wait.max.ms", "10")
                .set("fetch.queue.backoff.ms", "10")
                // What is prefetched is thrown away when a read stops early.
                .set("queued.min.messages", "10000")
                .set("queued.max.messages.kbytes", "8192")
                .set("isolation.level", isolation);
            settings
                .context()
                .into_client(&client)
                .map_err(creation_error)
        };
        Ok(Self {
            cluster,
            topic: topic.to_owned(),
            committed: consumer("read_committed")?,
            uncommitted: consumer("read_uncommitted")?,
        })
    }

    /// Goes on to another topic that the cluster has found, with the same connections.
    pub fn switch_to(&mut self, topic: &str) {
        topic.clone_into(&mut self.topic);
    }

    /// From the first record that is stamped `since_ms` or later, up to the first open transaction.
    pub fn span(&self, partition: i32, since_ms: Option<i64>) -> Result<Span, Error> {
        let timeout = self.cluster.timeout();
        let watermarks = self
            .committed
            .fetch_watermarks(&self.topic, partition, timeout);
        let (log_start, end) = watermarks.map_err(|error| self.error(error))?;
        let first_from = |time: i64| {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(&self.topic, partition, Offset::Offset(time.max(0)))?;
            let list = self.committed.offsets_for_times(list, timeout)?;
            let mut first = end;
            for element in list.elements() {
                element.error()?;
                if let Offset::Offset(offset) = element.offset() {
                    first = offset.min(end);
                }
            }
            Ok::<_, KafkaError>(first)
        };
        let (start, is_whole_log) = match since_ms {
            None => (log_start, true),
            Some(since) => {
                let start = first_from(since).map_err(|error| self.error(error))?;
                let first = first_from(0).map_err(|error| self.error(error))?;
                (start.max(log_start), start <= first)
            }
        };
        Ok(Span {
            offsets: start..end,
            log_start,
            is_whole_log,
        })
    }

    /// All of a partition's offsets, those of open transactions included.
    pub fn offsets(&self, partition: i32) -> Result<Range<i64>, Error> {
        let watermarks =
            self.uncommitted
                .fetch_watermarks(&self.topic, partition, self.cluster.timeout());
        watermarks
            .map(|(start, end)| start..end)
            .map_err(|error| self.error(error))
    }

    /// Whether a transaction that began before `end` is still open.
    pub fn is_blocked(&self, partition: i32, end: i64) -> bool {
        self.committed
            .fetch_watermarks(&self.topic, partition, self.cluster.timeout())
            .is_ok_and(|(_, last_stable)| last_stable < end)
    }

    /// Fails unless we may read the partition. Only a fetch tells, even if there is nothing to read.
    pub fn check_right(&self, partition: i32) -> Result<(), Error> {
        self.assign(&self.uncommitted, partition, Offset::End)?;
        let started = Instant::now();
        while started.elapsed() < self.cluster.timeout() {
            self.cluster.cancellation().check()?;
            match self.uncommitted.poll(Duration::from_millis(100)) {
                Some(Ok(_) | Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                Some(Err(error)) if is_forbidden(&error) => return Err(self.error(ALLOW_READ)),
                _ => {}
            }
        }
        Err(self.error("no answer"))
    }

    /// Visits the committed records at these offsets, in order.
    pub fn read(
        &self,
        partition: i32,
        offsets: Range<i64>,
        mut visit: impl FnMut(&BorrowedMessage<'_>),
    ) -> Result<(), Error> {
        let to_the_end = |record: &BorrowedMessage<'_>| {
            visit(record);
            ControlFlow::Continue(())
        };
        self.read_until(partition, offsets, to_the_end).map(drop)
    }

    /// As [`read`](Self::read), until `visit` breaks. Returns the offset at which to go on.
    pub fn read_until(
        &self,
        partition: i32,
        offsets: Range<i64>,
        visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<i64, Error> {
        if offsets.is_empty() {
            return Ok(offsets.end);
        }
        self.assign(&self.committed, partition, Offset::Offset(offsets.start))?;
        let end = self.visit_assigned(partition, offsets, visit);
        // A client remembers its position in a partition until it is unassigned.
        let unassigned = self.committed.unassign();
        unassigned.map_err(|error| self.error(error)).and(end)
    }

    /// Every jump is a broker's word here: under `auto.offset.reset=error`, the client never moves by itself.
    fn visit_assigned(
        &self,
        partition: i32,
        mut offsets: Range<i64>,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<i64, Error> {
        let (mut position, mut moved, mut empty_fetch) = (offsets.start, Instant::now(), None);
        while position < offsets.end {
            self.cluster.cancellation().check()?;
            let reached = match self.committed.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => {
                    if offsets.contains(&record.offset()) && visit(&record).is_break() {
                        offsets.end = record.offset() + 1;
                    }
                    record.offset() + 1
                }
                Some(Err(error)) if is_forbidden(&error) => return Err(self.error(ALLOW_READ)),
                Some(Err(error)) => {
                    match error.rdkafka_error_code() {
                        Some(Code::AutoOffsetReset) => return Err(self.lost(partition, position)),
                        // Harmless if reading goes on: compaction leaves empty batches.
                        Some(Code::MessageSizeTooLarge) => empty_fetch = Some(error),
                        // The client goes on behind such a batch, and an older marker would pass for the last.
                        Some(code) if is_unreadable(code) => {
                            return Err(self.corrupt(partition, position, &error));
                        }
                        // Other errors pass by themselves or run into the deadline.
                        _ => {}
                    }
                    self.position()?
                }
                // A log can end with a control record, which only the position shows.
                None => self.position()?,
            };
            if reached > position {
                (position, moved, empty_fetch) = (reached, Instant::now(), None);
            } else if moved.elapsed() > self.cluster.timeout() {
                let is_cut = || {
                    self.offsets(partition)
                        .is_ok_and(|log| log.end < offsets.end)
                };
                return Err(match empty_fetch {
                    Some(error) => self.corrupt(partition, position, &error),
                    None if is_cut() => self.lost(partition, position),
                    None => self.error(
                        "it stops short of its end, perhaps behind another producer's open transaction: if this \
                         lasts, look for it with kafka-transactions.sh find-hanging",
                    ),
                });
            }
        }
        Ok(offsets.end)
    }

    fn corrupt(&self, partition: i32, offset: i64, error: &KafkaError) -> Error {
        self.error(format_args!(
            "partition {partition} has a corrupt batch at or after offset {offset} ({error}): \
             make a replica with a sound copy its leader"
        ))
    }

    fn lost(&self, partition: i32, offset: i64) -> Error {
        self.error(format_args!(
            "Kafka truncated partition {partition} or deleted its records during the read, at offset {offset}: try again"
        ))
    }

    fn assign(
        &self,
        consumer: &BaseConsumer<Context>,
        partition: i32,
        offset: Offset,
    ) -> Result<(), Error> {
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(&self.topic, partition, offset)
            .and_then(|()| consumer.assign(&assignment))
            .map_err(|error| self.error(error))
    }

    fn position(&self) -> Result<i64, Error> {
        let list = self
            .committed
            .position()
            .map_err(|error| self.error(error))?;
        Ok(
            match list.elements().first().map(|element| element.offset()) {
                Some(Offset::Offset(offset)) => offset,
                _ => 0,
            },
        )
    }

    fn error(&self, error: impl std::fmt::Display) -> Error {
        self.cluster
            .error(&format!("read the topic {}", self.topic), error)
    }
}

/// Whether fetching again would only fail again, or skip what could not be read.
pub fn is_unreadable(code: Code) -> bool {
    matches!(code, Code::BadMessage | Code::BadCompression | Code::NotImplemented)
        // The broker cannot find its way through the file, or a batch claims a length that it has not.
        || matches!(code, Code::InvalidMessage | Code::MessageSizeTooLarge)
}

fn is_forbidden(error: &KafkaError) -> bool {
    error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed)
}
