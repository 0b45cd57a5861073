//! The one scanner of records: it finds which offsets to read, and reads their committed records or fails.

use std::{
    fmt,
    ops::Range,
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::KafkaResult,
    message::BorrowedMessage,
};

use super::{
    cluster::Cluster,
    context::Context,
    ffi::{LoggedIn, original_time},
    read_error::ReadError,
    settings::{Role, creation_error},
};
use crate::error::Error;

const ALLOW_READ: &str = "allow this Kafka user Read on it";
const POLL: Duration = Duration::from_millis(100);

/// Its methods block. The cluster must have found each topic that they are given.
pub struct Scanner<'a> {
    cluster: &'a Cluster,
    committed: LoggedIn<BaseConsumer<Context>>,
    /// A `read_committed` client would report the first open transaction as the end.
    uncommitted: LoggedIn<BaseConsumer<Context>>,
}

/// The offsets of one partition that are to be read.
#[derive(Clone)]
pub struct Span {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
    /// How many more would have been read, had Kafka not deleted them or cut them off.
    pub gone: i64,
}

/// Chooses records by their key and their original time. A rerun and its forecast use the same.
#[derive(Clone, Default)]
pub struct Filter {
    pub key: Option<Vec<u8>>,
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

impl Filter {
    pub fn selects(&self, record: &BorrowedMessage<'_>) -> bool {
        self.fits(record.key(), original_time(record))
    }

    pub fn fits(&self, key: Option<&[u8]>, time: Option<i64>) -> bool {
        (self.key.as_deref()).is_none_or(|wanted| key == Some(wanted))
            && self.since_ms.is_none_or(|since| time >= Some(since))
            && self.until_ms.is_none_or(|until| time < Some(until))
    }
}

impl Span {
    fn new(topic: &str, partition: i32, offsets: Range<i64>) -> Self {
        Self {
            topic: topic.to_owned(),
            partition,
            offsets,
            gone: 0,
        }
    }

    /// For offsets of a partition that no longer exists.
    pub fn lost((topic, partition): (&str, i32), offsets: Range<i64>) -> Self {
        Self {
            gone: (offsets.end - offsets.start).max(0),
            ..Self::new(topic, partition, offsets.end..offsets.end)
        }
    }
}

impl<'a> Scanner<'a> {
    pub fn open(cluster: &'a Cluster) -> Result<Self, Error> {
        let consumer = |isolation| {
            let settings = cluster.settings();
            let mut config = settings.config(Role::Reader, &[]);
            config
                // librdkafka wants a group even to assign. It is never joined or committed to.
                .set("group.id", "oncebox-reader")
                .set("enable.auto.commit", "false")
                .set("enable.partition.eof", "true")
                .set("auto.offset.reset", "error")
                .set("check.crcs", "true")
                .set("fetch.wait.max.ms", "10")
                .set("fetch.queue.backoff.ms", "10")
                // What is prefetched is thrown away when a read stops early.
                .set("queued.min.messages", "10000")
                .set("queued.max.messages.kbytes", "2048")
                .set("isolation.level", isolation);
            (settings.context().into_client(&config)).map_err(creation_error)
        };
        Ok(Self {
            cluster,
            committed: consumer("read_committed")?,
            uncommitted: consumer("read_uncommitted")?,
        })
    }

    /// All of a partition's offsets, those of open transactions included.
    pub fn whole(&self, topic: &str, partition: i32) -> Result<Span, Error> {
        self.log(&self.uncommitted, topic, partition)
    }

    /// From the first record that is stamped `since_ms` or later, up to the first open transaction.
    /// Timestamps need not ascend, so older records may lie among these.
    /// `reached` is an offset that the log is known to have reached. Any shortfall counts as gone.
    pub fn since(
        &self,
        (topic, partition): (&str, i32),
        since_ms: Option<i64>,
        reached: i64,
    ) -> Result<Span, Error> {
        let mut span = self.log(&self.committed, topic, partition)?;
        let Range { start, end } = span.offsets;
        span.gone = start;
        if let Some(since_ms) = since_ms {
            let first_from = |time| {
                let first = self.first_from(topic, partition, time);
                Ok(first.map_err(|error| self.error(topic, error))?.min(end))
            };
            let first: i64 = first_from(since_ms)?;
            span.offsets.start = first.max(start);
            // If an older record is left, the deleted ones count as older too.
            if first > first_from(0)? {
                span.gone = 0;
            }
        }
        if end < reached {
            let cut_off = reached - self.whole(topic, partition)?.offsets.end;
            if cut_off <= 0 {
                // A new leader can show less for a moment, and the scan would end too soon.
                return Err(self.error(topic, "the partition's end is not known yet: try again"));
            }
            span.gone += cut_off;
        }
        Ok(span)
    }

    /// As much of `wanted` as the log still has.
    pub fn rest(&self, (topic, partition): (&str, i32), wanted: Range<i64>) -> Result<Span, Error> {
        let log = self.whole(topic, partition)?;
        let start = wanted.start.max(log.offsets.start).min(wanted.end);
        let end = wanted.end.min(log.offsets.end);
        Ok(Span {
            offsets: start..end,
            gone: start - wanted.start + wanted.end - end.max(start),
            ..log
        })
    }

    /// Whether a transaction that began before the span's end is still open.
    pub fn is_blocked(&self, span: &Span) -> bool {
        let stable = self.log(&self.committed, &span.topic, span.partition);
        stable.is_ok_and(|stable| stable.offsets.end < span.offsets.end)
    }

    /// Fails unless we may read the partition. Only a fetch tells, even if there is nothing to read.
    pub fn check_right(&self, topic: &str, partition: i32) -> Result<(), Error> {
        let assigned = assign(&self.uncommitted, topic, partition, Offset::End);
        assigned.map_err(|error| self.error(topic, error))?;
        let started = Instant::now();
        while started.elapsed() < self.cluster.timeout() {
            self.cluster.cancellation().check()?;
            match self.uncommitted.poll(POLL) {
                Some(Ok(_)) => return Ok(()),
                Some(Err(error)) => match ReadError::of(ReadError::code(&error)) {
                    ReadError::End => return Ok(()),
                    ReadError::Forbidden => return Err(self.error(topic, ALLOW_READ)),
                    _ => {}
                },
                None => {}
            }
        }
        Err(self.error(topic, "no answer"))
    }

    /// Visits the span's committed records in order, for as long as `visit` returns true. Returns the
    /// offset at which to go on.
    pub fn read(
        &self,
        span: &Span,
        visit: impl FnMut(&BorrowedMessage<'_>) -> bool,
    ) -> Result<i64, Error> {
        if span.offsets.is_empty() {
            return Ok(span.offsets.end);
        }
        let failed = |error| self.error(&span.topic, error);
        let start = Offset::Offset(span.offsets.start);
        assign(&self.committed, &span.topic, span.partition, start).map_err(failed)?;
        let end = self.visit_assigned(span, visit);
        // A client remembers its position in a partition until it is unassigned.
        self.committed.unassign().map_err(failed).and(end)
    }

    /// Offsets that the client passes over hold no committed record: with `auto.offset.reset=error`,
    /// it moves only on a broker's answer.
    fn visit_assigned(
        &self,
        span: &Span,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> bool,
    ) -> Result<i64, Error> {
        let (topic, partition, mut offsets) = (&span.topic, span.partition, span.offsets.clone());
        let (mut position, mut moved) = (offsets.start, Instant::now());
        let (mut empty_fetch, mut stuck) = (None, None);
        let corrupt = |offset, error| {
            let error = ReadError::explain(ReadError::code(&error), &error);
            format!(
                "partition {partition} has a corrupt batch at or after offset {offset} ({error}): \
                 make a replica with a sound copy its leader"
            )
        };
        let lost = |offset| {
            format!(
                "Kafka truncated partition {partition} or deleted its records during the read, at offset {offset}: try again"
            )
        };
        let problem = loop {
            if position >= offsets.end {
                return Ok(offsets.end);
            }
            self.cluster.cancellation().check()?;
            let reached = match self.committed.poll(POLL) {
                Some(Ok(record)) => {
                    if offsets.contains(&record.offset()) && !visit(&record) {
                        offsets.end = record.offset() + 1;
                    }
                    record.offset() + 1
                }
                Some(Err(error)) => {
                    match ReadError::of(ReadError::code(&error)) {
                        ReadError::Forbidden => break ALLOW_READ.to_owned(),
                        ReadError::OutOfRange => break lost(position),
                        ReadError::BadBatch | ReadError::BadLog => break corrupt(position, error),
                        ReadError::EmptyFetch => {
                            // rdkafka drops the error's offset, but the words for it differ with that.
                            let words = self.committed.context().last_error();
                            if words == empty_fetch {
                                stuck = Some(error);
                            } else {
                                (empty_fetch, moved, stuck) = (words, Instant::now(), None);
                            }
                        }
                        // It joins no group. The others pass by themselves or run into the deadline.
                        ReadError::End
                        | ReadError::Refused
                        | ReadError::Misfit
                        | ReadError::Passing => {}
                    }
                    self.position(topic)?
                }
                // A log can end with a control record, which only the position shows.
                None => self.position(topic)?,
            };
            if reached > position {
                (position, moved, stuck) = (reached, Instant::now(), None);
            } else if moved.elapsed() > self.cluster.timeout() {
                let is_cut = |log: Span| log.offsets.end < offsets.end;
                break match stuck {
                    Some(error) => corrupt(position, error),
                    None if self.whole(topic, partition).is_ok_and(is_cut) => lost(position),
                    None => "it stops short of its end, perhaps behind another producer's open transaction: if \
                             this lasts, look for it with kafka-transactions.sh find-hanging".to_owned(),
                };
            }
        };
        Err(self.error(topic, problem))
    }

    fn log(
        &self,
        client: &BaseConsumer<Context>,
        topic: &str,
        partition: i32,
    ) -> Result<Span, Error> {
        let watermarks = client.fetch_watermarks(topic, partition, self.cluster.timeout());
        let (start, end) = watermarks.map_err(|error| self.error(topic, error))?;
        Ok(Span::new(topic, partition, start..end))
    }

    /// The first offset that is stamped `time` or later, or `i64::MAX` if there is none.
    fn first_from(&self, topic: &str, partition: i32, time: i64) -> KafkaResult<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(time.max(0)))?;
        let list = (self.committed).offsets_for_times(list, self.cluster.timeout())?;
        list.elements().iter().try_for_each(|only| only.error())?;
        Ok(only_offset(&list).unwrap_or(i64::MAX))
    }

    fn position(&self, topic: &str) -> Result<i64, Error> {
        let list = self.committed.position();
        Ok(only_offset(&list.map_err(|error| self.error(topic, error))?).unwrap_or(0))
    }

    fn error(&self, topic: &str, error: impl fmt::Display) -> Error {
        self.cluster
            .error(&format!("read the topic {topic}"), error)
    }
}

/// Has a client read this one partition.
pub fn assign(
    client: &BaseConsumer<Context>,
    topic: &str,
    partition: i32,
    offset: Offset,
) -> KafkaResult<()> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset)?;
    client.assign(&list)
}

fn only_offset(list: &TopicPartitionList) -> Option<i64> {
    let offset = list.elements().first()?.offset().to_raw();
    offset.filter(|offset| *offset >= 0)
}
