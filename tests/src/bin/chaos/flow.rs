//! How the transfers flow, as a `read_committed` consumer at the end of the pipeline sees it.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use oncebox_harness::Kafka;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::bank::{CREDITED, Movement, PARTITIONS};
use crate::stop::Stop;

/// A pause shorter than this is the pipeline's ordinary rhythm.
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stalls {
    pub(crate) longest: Duration,
    pub(crate) total: Duration,
}

pub(crate) struct Flow {
    /// A transfer that takes longer is late.
    late: Duration,
    arrival: Notify,
    transfers: Mutex<Transfers>,
}

#[derive(Default)]
struct Transfers {
    /// Each with the time at which it was sent or committed.
    under_way: HashMap<i64, Instant>,
    arrived: HashSet<i64>,
    slowest: Duration,
    last_late_arrival: Option<Instant>,
}

impl Flow {
    pub(crate) fn new(late: Duration) -> Self {
        Self {
            late,
            arrival: Notify::new(),
            transfers: Mutex::default(),
        }
    }

    /// Notes that a transfer is on its way.
    pub(crate) fn expect(&self, transfer: i64) {
        let mut transfers = self.transfers.lock().unwrap();
        // A teller may hear of its commit after the credit has come.
        if !transfers.arrived.contains(&transfer) {
            transfers.under_way.insert(transfer, Instant::now());
        }
    }

    pub(crate) async fn next_arrival(&self) {
        self.arrival.notified().await;
    }

    /// The latest moment at which some transfer was late, which may be now.
    pub(crate) fn last_late(&self) -> Option<Instant> {
        let transfers = self.transfers.lock().unwrap();
        match (transfers.under_way.values()).any(|sent| sent.elapsed() > self.late) {
            true => Some(Instant::now()),
            false => transfers.last_late_arrival,
        }
    }

    /// Every transfer that was sent before this moment has arrived.
    pub(crate) fn complete_until(&self) -> Instant {
        let transfers = self.transfers.lock().unwrap();
        let oldest = transfers.under_way.values().min();
        oldest.copied().unwrap_or_else(Instant::now)
    }

    /// How long the slowest transfer took, of those that arrived since the last call.
    pub(crate) fn take_slowest(&self) -> Duration {
        std::mem::take(&mut self.transfers.lock().unwrap().slowest)
    }

    fn arrive(&self, transfer: i64) {
        let mut transfers = self.transfers.lock().unwrap();
        transfers.arrived.insert(transfer);
        if let Some(took) = (transfers.under_way.remove(&transfer)).map(|sent| sent.elapsed()) {
            transfers.slowest = transfers.slowest.max(took);
            if took > self.late {
                transfers.last_late_arrival = Some(Instant::now());
            }
        }
        self.arrival.notify_waiters();
    }

    /// Follows the credits until it is time to stop, and measures the pauses between them.
    pub(crate) async fn watch(&self, kafka: &Kafka, mut stop: Stop) -> Result<Stalls> {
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
        assignment.add_partition_range(CREDITED, 0, PARTITIONS - 1);
        assignment.set_all_offsets(Offset::Beginning)?;
        consumer.assign(&assignment)?;

        let (mut stalls, mut last) = (Stalls::default(), None);
        loop {
            let received = tokio::select! {
                _ = stop.wait_for(|&stop| stop) => return Ok(stalls),
                received = consumer.recv() => received,
            };
            let Ok(record) = received else {
                continue;
            };
            // An unreadable one is the checker's to report.
            let credit = serde_json::from_slice::<Movement>(record.payload().unwrap_or_default());
            if let Ok(credit) = credit {
                self.arrive(credit.transfer.id);
            }
            let pause = last.replace(Instant::now()).map(|last| last.elapsed());
            if let Some(pause) = pause.filter(|&pause| pause >= STALL) {
                stalls.total += pause;
            }
            stalls.longest = stalls.longest.max(pause.unwrap_or_default());
        }
    }
}
