//! The polling loop. It never stops polling for long, however slow the handlers are.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
    message::BorrowedMessage,
};

use super::{Client, record, unavailable};
use crate::{
    Error, ErrorKind, Message,
    consumer::{board::Slot, shared::Shared},
};

const TICK: Duration = Duration::from_millis(100);
/// Pausing discards what is prefetched, so a full partition gets this long to make room first.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(500);
/// A paused partition is read again once its pressure falls to this.
const RESUME_PRESSURE: f64 = 0.5;

struct Reader<'a> {
    client: &'a Client,
    shared: &'a Shared,
    topics: Vec<Arc<str>>,
    hasher: RandomState,
    paused: Vec<Slot>,
}

pub(super) fn until_closing(client: &Client) {
    let shared = &*client.context().shared;
    let topics = shared
        .engine
        .settings()
        .topics
        .iter()
        .map(|topic| topic.as_str().into())
        .collect();
    let mut reader = Reader {
        client,
        shared,
        topics,
        hasher: RandomState::new(),
        paused: Vec::new(),
    };
    let mut ticked = Instant::now();
    // After an unreadable record the position has moved past it, so nothing more may be read.
    let mut readable = true;
    while !shared.closing.is_cancelled() {
        if !readable {
            std::thread::sleep(TICK);
            continue;
        }
        match client.poll(TICK) {
            Some(Ok(message)) => reader.accept(&message),
            Some(Err(error)) => readable = reader.survives(&error),
            None => {}
        }
        if readable && ticked.elapsed() >= TICK {
            ticked = Instant::now();
            reader.resume_relieved();
            reader.pass_markers();
        }
    }
}

impl Reader<'_> {
    fn accept(&mut self, message: &BorrowedMessage<'_>) {
        let name = message.topic();
        let topic = self
            .topics
            .iter()
            .find(|topic| ***topic == *name)
            .cloned()
            .unwrap_or_else(|| name.into());
        let record = Arc::new(record::copy(message, topic));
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
        if let Some(full) = self.shared.push(record, order_key, wait) {
            let mut list = TopicPartitionList::new();
            list.add_partition(name, message.partition());
            // If this fails, the partition's next record brings us here again.
            if self.client.pause(&list).is_ok() && !self.paused.contains(&full) {
                self.paused.push(full);
            }
        }
    }

    fn resume_relieved(&mut self) {
        let mut list = TopicPartitionList::new();
        let mut still_paused = self.paused.clone();
        {
            let board = self.shared.board();
            still_paused.retain(|slot| {
                let Some(partition) = board.partitions.get(slot) else {
                    return false;
                };
                let relieved =
                    board.pressure(*slot, self.shared.engine.settings().buffer) <= RESUME_PRESSURE;
                if relieved {
                    list.add_partition(&partition.topic, partition.number);
                }
                !relieved
            });
        }
        if list.count() == 0 || self.client.resume(&list).is_ok() {
            self.paused = still_paused;
        }
    }

    /// Every record below the position is on the board, since only this thread polls.
    fn pass_markers(&self) {
        let Ok(positions) = self.client.position() else {
            return;
        };
        let mut board = self.shared.board();
        for element in positions.elements() {
            if let Offset::Offset(position) = element.offset()
                && let Some(slot) = board.slot(element.topic(), element.partition())
                && let Some(partition) = board.partitions.get_mut(&slot)
            {
                partition.offsets.skipped_to(position);
            }
        }
    }

    fn survives(&self, error: &KafkaError) -> bool {
        use RDKafkaErrorCode::{BadCompression, BadMessage, NotImplemented};
        let problem = match error {
            KafkaError::MessageConsumption(BadCompression | BadMessage | NotImplemented) => {
                format!(
                    "a Kafka record cannot be decoded ({error}), and going on would skip it: \
                 repair the topic, or move the group's offset past the record"
                )
            }
            KafkaError::MessageConsumptionFatal(_) => {
                let reason = self.client.client().fatal_error().map(|(_, reason)| reason);
                format!(
                    "Kafka ended this consumer: {}",
                    reason.unwrap_or_else(|| error.to_string())
                )
            }
            _ => {
                self.shared
                    .engine
                    .report_outage(&unavailable("read from Kafka", error));
                return true;
            }
        };
        self.shared.fail(Error::new(ErrorKind::Setup, problem));
        false
    }
}
