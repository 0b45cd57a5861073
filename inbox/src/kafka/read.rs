//! The polling loop. It never stops polling for long, however slow the handlers are.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{
    ReadError,
    ffi::{FetchError, FetchQueue},
};
use rdkafka::{
    ClientContext,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use tracing::warn;

use super::{
    flow,
    lookup::unavailable,
    member::Client,
    partition::{Flow, Partition, Session},
};
use crate::{
    error::{Error, ErrorKind},
    record::Record,
};

const TICK: Duration = Duration::from_millis(100);
/// Pausing discards what is prefetched, so a full partition gets this long to make room first.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(500);
/// How long the topics' ids count as checked. librdkafka rests for twice as long after the failed
/// fetch that leads it to a topic's successor.
const IDS_HOLD_FOR: Duration = Duration::from_millis(250);
/// After a check that took this long, the process may have been frozen with the answer in hand.
const SLOW_CHECK: Duration = Duration::from_secs(1);

/// The session is ending, and the client's position may be past a record that is not in the buffer.
struct Halt;

struct Reader<'a> {
    client: &'a Client,
    session: &'a Session,
    fetched: FetchQueue<'a>,
    ids_hold_until: Instant,
}

pub(super) fn until_closing(client: &Client) {
    let session = &*client.context().session;
    let mut reader = Reader {
        client,
        session,
        fetched: FetchQueue::new(client.client()),
        ids_hold_until: Instant::now(),
    };
    if reader.read().is_err() {
        while !session.closing.is_cancelled() {
            std::thread::sleep(TICK);
        }
    }
}

impl Reader<'_> {
    fn read(&mut self) -> Result<(), Halt> {
        let mut ticked = Instant::now();
        while !self.session.closing.is_cancelled() {
            match self.fetched.poll(TICK) {
                Some(Ok(record)) => self.accept(record.into())?,
                Some(Err(error)) => self.on_error(&error)?,
                None => {}
            }
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.serve_group()?;
                flow::start_seeking(self.client, &self.fetched);
                self.pass_undelivered()?;
            }
        }
        Ok(())
    }

    fn accept(&mut self, record: Record) -> Result<(), Halt> {
        if Instant::now() >= self.ids_hold_until {
            let assignment = || {
                self.session
                    .buffer()
                    .assignment(&record.topic, record.partition)
            };
            let before = assignment();
            self.ids_hold_until = self.check_topics()?;
            if assignment() != before {
                return Ok(());
            }
        }
        if flow::refuse(self.client, &record) {
            return Ok(());
        }
        let (topic_id, offset_reused) =
            match self.session.buffer().find(&record.topic, record.partition) {
                Some((_, partition)) if partition.source.flow == Flow::Reading => {
                    if record.offset != partition.offsets.next() {
                        let start = self.fetched.log_start(&record.topic, record.partition);
                        partition.source.continuity.saw_log_start(start);
                    }
                    if !partition.admit(record.sighting) {
                        return Ok(());
                    }
                    let continuity = &partition.source.continuity;
                    (continuity.topic_id, continuity.offsets_reused)
                }
                Some((_, partition)) => {
                    partition.source.has_woken |= record.offset >= partition.offsets.next();
                    return Ok(());
                }
                None => return Ok(()),
            };
        let (topic, number) = (record.topic.clone(), record.partition);
        let record = Arc::new(Record {
            topic_id,
            offset_reused,
            ..record
        });
        let wait = if self.session.stopping.is_cancelled() {
            Duration::ZERO
        } else {
            WAIT_FOR_ROOM
        };
        // If pausing fails, the partition's next record brings us here again.
        if let Some(full) = self.session.scheduler.push(record, wait)
            && flow::pause(self.client, &topic, number)
            && let Some(partition) = self.session.buffer().partitions.get_mut(&full)
        {
            partition.paused_for_room();
        }
        Ok(())
    }

    /// Waits until all that was fetched so far is known to be from the topics that were assigned.
    /// Returns until when that may be assumed of what follows. Rebalances go on meanwhile.
    fn check_topics(&self) -> Result<Instant, Halt> {
        while !self.session.stopping.is_cancelled() {
            let began = Instant::now();
            match self.client.context().topic_ids.check() {
                Ok(()) => return Ok((Instant::now() + IDS_HOLD_FOR).min(began + SLOW_CHECK)),
                Err(_) if self.session.stopping.is_cancelled() => break,
                Err(error) => self.session.context.outages.report(&error),
            }
            std::thread::sleep(TICK);
            self.serve_group()?;
        }
        Err(Halt)
    }

    /// Passes markers, and aborted or deleted records, that no record has followed yet.
    fn pass_undelivered(&mut self) -> Result<(), Halt> {
        let moves = flow::positions_ahead(self.client, &self.fetched);
        if !moves.is_empty() && Instant::now() >= self.ids_hold_until {
            self.ids_hold_until = self.check_topics()?;
        }
        let mut buffer = self.session.buffer();
        for (assignment, position) in moves {
            if let Some(partition) = buffer.partitions.get_mut(&assignment)
                && partition.source.flow.is_in_step()
            {
                partition.pass_to(position);
            }
        }
        Ok(())
    }

    fn on_error(&mut self, error: &FetchError) -> Result<(), Halt> {
        let (topic, number, reason) = (&error.topic, error.partition, &error.reason);
        let class = ReadError::of(error.code);
        if !matches!(
            class,
            ReadError::EmptyFetch | ReadError::BadBatch | ReadError::BadLog
        ) {
            let error = KafkaError::MessageConsumption(error.code);
            self.client.context().error(error, reason);
            return Ok(());
        }
        let assignment = self.session.buffer().assignment(topic, number);
        self.pass_undelivered()?;
        match self.session.buffer().find(topic, number) {
            Some((same, p)) if Some(same) == assignment => {
                if !p.stop_if_corrupt(class == ReadError::EmptyFetch, error.offset) {
                    return Ok(());
                }
            }
            _ => return Ok(()),
        }
        flow::pause(self.client, topic, number);
        let (consumer, reason) = (
            self.session.context.name(),
            ReadError::explain(error.code, reason),
        );
        warn!(%consumer, %topic, partition = number, %reason, "a batch of records cannot be read");
        Ok(())
    }

    /// Serves rebalances, the log, and errors that are not about one partition.
    fn serve_group(&self) -> Result<(), Halt> {
        // At least once, which shows the group that this member is alive.
        (0..=self.fetched.other_events()).try_for_each(|_| self.serve_event())
    }

    fn serve_event(&self) -> Result<(), Halt> {
        let failure = match self.client.poll(Duration::ZERO) {
            None => return Ok(()),
            Some(Ok(_)) => {
                let problem = "librdkafka delivered a record of a partition that was paused";
                Error::unavailable(problem)
            }
            Some(Err(error @ KafkaError::MessageConsumptionFatal(code))) => {
                let reason = self.client.client().fatal_error().map(|(_, reason)| reason);
                let reason = ReadError::explain(code, reason.unwrap_or_else(|| error.to_string()));
                let kind = match ReadError::of(code) {
                    ReadError::Misfit => ErrorKind::Setup,
                    _ => ErrorKind::Unavailable,
                };
                Error::new(
                    kind,
                    format!("Kafka ended this consumer's client: {reason}"),
                )
            }
            Some(Err(error)) => {
                // A cluster that goes down as a whole can come back with shorter logs and the same epochs.
                if error.rdkafka_error_code() == Some(Code::AllBrokersDown) {
                    let mut buffer = self.session.buffer();
                    buffer
                        .partitions
                        .values_mut()
                        .for_each(Partition::seek_again);
                }
                let error = unavailable("read from Kafka", &error);
                self.session.context.outages.report(&error);
                return Ok(());
            }
        };
        self.session.fail(failure);
        Err(Halt)
    }
}
