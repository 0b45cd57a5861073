//! The polling loop. It never stops polling for long, however slow the handlers are.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{ClientContext, consumer::Consumer, error::KafkaError};
use tracing::warn;

use super::{
    Client, corrupt,
    fetched::{Fetched, Item, Trouble},
    flow, unavailable,
};
use crate::{
    Error, ErrorKind, Message,
    consumer::{partition::Flow, shared::Shared},
    message::Record,
};

const TICK: Duration = Duration::from_millis(100);
/// Pausing discards what is prefetched, so a full partition gets this long to make room first.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(500);
/// How long the topics' ids count as checked. librdkafka rests for twice as long after the failed
/// fetch that leads it to a topic's successor.
const IDS_HOLD_FOR: Duration = Duration::from_millis(250);
/// After a check that took this long, the process may have been frozen with the answer in hand.
const SLOW_CHECK: Duration = Duration::from_secs(1);

/// The session is ending, and the client's position may be past a record that is not on the board.
struct Halt;

struct Reader<'a> {
    client: &'a Client,
    shared: &'a Shared,
    fetched: Fetched<'a>,
    hasher: RandomState,
    ids_hold_until: Instant,
}

pub(super) fn until_closing(client: &Client) {
    let shared = &*client.context().shared;
    let mut reader = Reader {
        client,
        shared,
        fetched: Fetched::new(client.client()),
        hasher: RandomState::new(),
        ids_hold_until: Instant::now(),
    };
    if reader.read().is_err() {
        while !shared.closing.is_cancelled() {
            std::thread::sleep(TICK);
        }
    }
}

impl Reader<'_> {
    fn read(&mut self) -> Result<(), Halt> {
        let mut ticked = Instant::now();
        while !self.shared.closing.is_cancelled() {
            match self.fetched.next(TICK) {
                Some(Item::Record(record, epoch)) => self.accept(record, epoch)?,
                Some(Item::Trouble(trouble)) => self.meet(&trouble)?,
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

    fn accept(&mut self, mut record: Record, epoch: Option<i32>) -> Result<(), Halt> {
        if Instant::now() >= self.ids_hold_until {
            let slot = || self.shared.board().slot(&record.topic, record.partition);
            let before = slot();
            self.ids_hold_until = self.check_topics()?;
            if slot() != before {
                return Ok(());
            }
        }
        match self.shared.board().find(&record.topic, record.partition) {
            Some((_, partition)) if partition.flow == Flow::Reading => {
                if record.offset > partition.offsets.next() {
                    partition
                        .saw_log_start(self.fetched.log_start(&record.topic, record.partition));
                }
                partition.expect(record.offset, epoch);
                record.topic_id = partition.continuity.topic_id;
                record.offset_reused = partition.continuity.offsets_reused;
            }
            _ => return Ok(()),
        }
        let (topic, number, record) = (record.topic.clone(), record.partition, Arc::new(record));
        let settings = self.shared.engine.settings();
        let order_key = match (&record.key, settings.window) {
            (Some(key), _) => Some(self.hasher.hash_one(key)),
            // A window's verdict depends on the order in which it sees the copies of an id.
            (None, Some(_)) => settings
                .id
                .find(&Message::of(record.clone()))
                .ok()
                .map(|id| self.hasher.hash_one(id)),
            (None, None) => None,
        };
        let wait = if self.shared.stopping.is_cancelled() {
            Duration::ZERO
        } else {
            WAIT_FOR_ROOM
        };
        // If pausing fails, the partition's next record brings us here again.
        if let Some(full) = self.shared.push(record, order_key, wait)
            && flow::pause(self.client, &topic, number)
            && let Some(partition) = self.shared.board().partitions.get_mut(&full)
        {
            partition.flow = Flow::Full;
        }
        Ok(())
    }

    /// Waits until all that was fetched so far is known to be from the topics that were opened.
    /// Returns until when that may be assumed of what follows. Rebalances go on meanwhile.
    fn check_topics(&self) -> Result<Instant, Halt> {
        while !self.shared.stopping.is_cancelled() {
            let began = Instant::now();
            match self.client.context().lookout.check_topics() {
                Ok(()) => return Ok((Instant::now() + IDS_HOLD_FOR).min(began + SLOW_CHECK)),
                Err(_) if self.shared.stopping.is_cancelled() => break,
                Err(error) => self.shared.engine.report_outage(&error),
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
        let mut board = self.shared.board();
        for (slot, position) in moves {
            if let Some(partition) = board.partitions.get_mut(&slot)
                && partition.flow.is_in_step()
            {
                partition.pass_to(position);
            }
        }
        Ok(())
    }

    fn meet(&mut self, trouble: &Trouble) -> Result<(), Halt> {
        let (topic, number, reason) = (&trouble.topic, trouble.partition, &trouble.reason);
        if !corrupt::is_unreadable(trouble.code) {
            let error = KafkaError::MessageConsumption(trouble.code);
            self.client.context().error(error, reason);
            return Ok(());
        }
        let slot = self.shared.board().slot(topic, number);
        self.pass_undelivered()?;
        match self.shared.board().find(topic, number) {
            Some((same, p)) if Some(same) == slot && p.flow == Flow::Reading => p.stop(),
            _ => return Ok(()),
        }
        flow::pause(self.client, topic, number);
        let consumer = &self.shared.engine.records().name;
        warn!(%consumer, %topic, partition = number, %reason, "a batch of records cannot be read");
        Ok(())
    }

    /// Serves rebalances, OAuth tokens, the log, and errors that are not about one partition.
    fn serve_group(&self) -> Result<(), Halt> {
        // At least once, which shows the group that this member is alive.
        (0..=self.fetched.other_events()).try_for_each(|_| self.serve_event())
    }

    fn serve_event(&self) -> Result<(), Halt> {
        let failure = match self.client.poll(Duration::ZERO) {
            None => return Ok(()),
            Some(Ok(_)) => {
                let problem = "librdkafka delivered a record of a partition that was paused";
                Error::new(ErrorKind::Unavailable, problem)
            }
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                let reason = self.client.client().fatal_error().map(|(_, reason)| reason);
                let reason = reason.unwrap_or_else(|| error.to_string());
                Error::new(
                    ErrorKind::Setup,
                    format!("Kafka ended this consumer: {reason}"),
                )
            }
            Some(Err(error)) => {
                let error = unavailable("read from Kafka", &error);
                self.shared.engine.report_outage(&error);
                return Ok(());
            }
        };
        self.shared.fail(failure);
        Err(Halt)
    }
}
