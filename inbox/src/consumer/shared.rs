//! What a session's Kafka threads and workers share, and the workers themselves.

use std::{
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    board::{Board, Job, Slot},
    engine::{Engine, Step},
};
use crate::{Error, message::Record};

/// Reading goes on at this pressure, so that the reader is not woken for each single record.
const RELIEVED: f64 = 0.9;

pub(super) struct Shared {
    pub(super) engine: Engine,
    board: Mutex<Board>,
    work: Notify,
    room: Condvar,
    /// The slot for which the reader awaits `room`, or 0. Only touched under the board's lock.
    awaiting_room: AtomicU64,
    /// Begin nothing new.
    pub(super) stopping: CancellationToken,
    /// The handlers have ended: commit and leave the group.
    pub(super) closing: CancellationToken,
    /// Why the session ended by itself.
    failure: Mutex<Option<Error>>,
}

impl Shared {
    pub(super) fn new(engine: Engine, stop: &CancellationToken) -> Self {
        Self {
            engine,
            board: Mutex::default(),
            work: Notify::new(),
            room: Condvar::new(),
            awaiting_room: AtomicU64::new(0),
            stopping: stop.child_token(),
            closing: CancellationToken::new(),
            failure: Mutex::default(),
        }
    }

    pub(super) fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends the session. The first reason counts.
    pub(super) fn fail(&self, error: Error) {
        self.failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert(error);
        self.stopping.cancel();
    }

    pub(super) fn take_failure(&self) -> Option<Error> {
        self.failure
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take()
    }

    /// Adds a record. If its partition is then full, blocks for up to `wait`, and returns the
    /// partition's slot if it still is.
    pub(super) fn push(
        &self,
        record: Arc<Record>,
        order_key: Option<u64>,
        wait: Duration,
    ) -> Option<Slot> {
        let settings = self.engine.settings();
        let mut board = self.board();
        let slot = board.push(record, order_key, settings.batch_size)?;
        if board.has_ready() {
            self.work.notify_one();
        }
        if board.pressure(slot, settings.buffer) < 1.0 {
            return None;
        }
        self.awaiting_room.store(slot, Relaxed);
        let waited = self.room.wait_timeout_while(board, wait, |board| {
            board.pressure(slot, settings.buffer) > RELIEVED
        });
        let (_board, waited) = waited.unwrap_or_else(PoisonError::into_inner);
        self.awaiting_room.store(0, Relaxed);
        waited.timed_out().then_some(slot)
    }

    /// Runs jobs until the session stops.
    pub(super) async fn work(self: Arc<Self>) {
        let mut outages = 0u32;
        while let Some(mut job) = self.next_job().await {
            let records: Vec<_> = job
                .entries
                .iter()
                .map(|entry| entry.record.clone())
                .collect();
            let step = self
                .engine
                .step(&records, &mut job.entries[0].progress, job.watched)
                .await;
            outages = if matches!(step, Step::Outage(_)) {
                outages.saturating_add(1)
            } else {
                0
            };
            // Also after an outage, which may concern only one of the batch's keys.
            if records.len() > 1 && !matches!(step, Step::Done) {
                for entry in &mut job.entries {
                    entry.batch_limit = records.len() / 2;
                }
            }
            match step {
                Step::Done | Step::Gone => self.finish(&job),
                Step::Split => self.put_back(job, true),
                Step::Again(wait) | Step::Outage(wait) => self.put_back_after(job, wait),
            }
            if outages > 0 {
                // Otherwise every waiting key would knock on a service that is down.
                let pause =
                    oncebox_driver::Backoff::new(Duration::from_millis(10), Duration::from_secs(1))
                        .after(outages);
                self.stopping.run_until_cancelled(sleep(pause)).await;
            }
        }
    }

    async fn next_job(&self) -> Option<Job> {
        while !self.stopping.is_cancelled() {
            {
                let mut board = self.board();
                if let Some(job) = board.take() {
                    if board.has_ready() {
                        self.work.notify_one();
                    }
                    return Some(job);
                }
            }
            self.stopping
                .run_until_cancelled(self.work.notified())
                .await;
        }
        None
    }

    fn finish(&self, job: &Job) {
        let mut board = self.board();
        board.finish(job);
        let slot = self.awaiting_room.load(Relaxed);
        if slot != 0 && board.pressure(slot, self.engine.settings().buffer) <= RELIEVED {
            self.room.notify_one();
        }
    }

    fn put_back(&self, job: Job, first: bool) {
        self.board().put_back(job, first);
        self.work.notify_one();
    }

    /// The job keeps its lanes meanwhile, but no worker.
    fn put_back_after(self: &Arc<Self>, job: Job, wait: Duration) {
        let shared = self.clone();
        tokio::spawn(async move {
            shared.stopping.run_until_cancelled(sleep(wait)).await;
            shared.put_back(job, false);
        });
    }
}
