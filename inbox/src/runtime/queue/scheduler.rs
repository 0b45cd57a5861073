//! The buffer behind its lock: wakes workers when there is work, and the source when there is room.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    buffer::Buffer,
    job::{AssignmentId, Job},
};
use crate::{message::Message, record::Record, runtime::config::Config};

/// Reading goes on at this pressure, so that the source is not woken for each single record.
const RELIEVED: f64 = 0.9;

pub(crate) struct Scheduler<S> {
    config: Arc<Config>,
    buffer: Mutex<Buffer<S>>,
    hasher: RandomState,
    work: Notify,
    room: Condvar,
    /// The assignment for which the source awaits `room`, or 0. Only touched under the buffer's lock.
    awaiting_room: AtomicU64,
}

impl<S> Scheduler<S> {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            buffer: Mutex::new(Buffer::new()),
            hasher: RandomState::new(),
            work: Notify::new(),
            room: Condvar::new(),
            awaiting_room: AtomicU64::new(0),
        }
    }

    pub(crate) fn buffer(&self) -> MutexGuard<'_, Buffer<S>> {
        self.buffer.lock()
    }

    /// Adds a record. If its partition is then full, blocks for up to `wait`, and returns the
    /// partition's assignment if it still is.
    pub(crate) fn push(&self, record: Arc<Record>, wait: Duration) -> Option<AssignmentId> {
        let (config, order_key) = (&self.config, self.order_key(&record));
        let mut buffer = self.buffer();
        let assignment = buffer.push(record, order_key, config.batch_size)?;
        if buffer.has_ready() {
            self.work.notify_one();
        }
        if buffer.pressure(assignment, config.buffer) < 1.0 {
            return None;
        }
        self.awaiting_room.store(assignment, Relaxed);
        let is_full =
            |buffer: &mut Buffer<_>| buffer.pressure(assignment, config.buffer) > RELIEVED;
        let waited = self.room.wait_while_for(&mut buffer, is_full, wait);
        self.awaiting_room.store(0, Relaxed);
        waited.timed_out().then_some(assignment)
    }

    /// `None` once `stopping` is cancelled.
    pub(crate) async fn next_job(&self, stopping: &CancellationToken) -> Option<Job> {
        while !stopping.is_cancelled() {
            {
                let mut buffer = self.buffer();
                if let Some(job) = buffer.take() {
                    if buffer.has_ready() {
                        self.work.notify_one();
                    }
                    return Some(job);
                }
            }
            stopping.run_until_cancelled(self.work.notified()).await;
        }
        None
    }

    pub(crate) fn finish(&self, job: &Job) {
        let mut buffer = self.buffer();
        buffer.finish(job);
        let assignment = self.awaiting_room.load(Relaxed);
        if assignment != 0 && buffer.pressure(assignment, self.config.buffer) <= RELIEVED {
            self.room.notify_one();
        }
    }

    pub(crate) fn put_back(&self, job: Job, first: bool) {
        self.buffer().put_back(job, first);
        self.work.notify_one();
    }

    /// Waits until a job that is running now for this key of `record`'s partition has ended its attempt.
    pub(crate) async fn await_running(&self, record: &Record, order_key: u64) {
        let mut first_seen = None;
        loop {
            let Some(next) = self.buffer().next_in_lane(record, order_key) else {
                return;
            };
            // Only a job that begins or ends can change which record is next.
            first_seen = first_seen.or(next);
            if next != first_seen {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// What a record shares with those that it must stay in order with.
    pub(crate) fn order_key(&self, record: &Arc<Record>) -> Option<u64> {
        match (&record.key, self.config.window) {
            (Some(key), _) => Some(self.hasher.hash_one(key)),
            // A window's verdict depends on the order in which it sees the copies of an id.
            (None, Some(_)) => {
                let found = self.config.ids.find(&Message::of(record.clone())).ok()?;
                Some(self.hasher.hash_one(found.id))
            }
            (None, None) => None,
        }
    }
}
