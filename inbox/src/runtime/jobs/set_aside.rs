//! Runs the set-aside messages that nothing holds any more: retried ones, reruns, and those behind them.
//!
//! Row locks make it safe for any instance to run any of them. Each looks only at its own
//! partitions, so that instances do not compete.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::timeout,
};

use super::job_loop::{self, Queue};
use crate::{
    error::Error,
    runtime::{
        attempt::at_most_once::release_abandoned,
        queue::job::{Entry, Job, Step},
        session::Session,
    },
    store::set_aside::waiting,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Looking takes longer the more keys are held, so it is then done less often.
const REST_PER_QUERY_TIME: u32 = 20;
/// Each has an even share of the buffer's size. It keeps a larger message in memory only during its turn.
const LANES_AT_ONCE: usize = 256;
/// About what it takes to hold a message, apart from its contents.
const BYTES_PER_MESSAGE: usize = 512;

/// What the lanes of one session share.
#[derive(Clone)]
pub(super) struct Shared {
    /// Whether other lanes may be waiting for a place.
    crowded: Arc<AtomicBool>,
    /// As many as there are workers. So however many lanes run, live messages get half of the
    /// handlers and connections when they want them.
    turns: Arc<Semaphore>,
}

impl Shared {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            crowded: Arc::default(),
            turns: Semaphore::new(workers).into(),
        }
    }
}

/// Looks for lanes that can run, and runs the job loop on each in a task of its own.
pub(crate) async fn run<S: Send + 'static>(session: Arc<Session<S>>) {
    let context = &session.context;
    let mut running = JoinSet::new();
    let mut lanes = HashSet::new();
    let shared = Shared::new(context.config.concurrency);
    // Each search goes on after this lane, so that all get their turn.
    let mut last = Vec::new();
    while !session.stopping.is_cancelled() {
        while let Some(Ok(lane)) = running.try_join_next() {
            lanes.remove::<Vec<u8>>(&lane);
        }
        let partitions = session.buffer().served_partitions();
        let started = Instant::now();
        let search =
            waiting::runnable_lanes(&context.store, &partitions, &last, LANES_AT_ONCE, true);
        let found = session.stopping.run_until_cancelled(search).await;
        let found = found.transpose().unwrap_or_else(|error| {
            context.outages.report(&error);
            None
        });
        let found = found.unwrap_or_default();
        let mut more = found.len() == LANES_AT_ONCE;
        for lane in found {
            if lanes.len() == LANES_AT_ONCE {
                more = true;
                break;
            }
            last.clone_from(&lane);
            if lanes.insert(lane.clone()) {
                let mut lane = Lane::new(session.clone(), shared.clone(), lane);
                running.spawn(async move {
                    job_loop::run(&lane.session.clone(), &mut lane).await;
                    lane.name
                });
            }
        }
        shared.crowded.store(lanes.len() == LANES_AT_ONCE, Relaxed);
        let interval = if more {
            POLL_INTERVAL / 10
        } else {
            last.clear();
            POLL_INTERVAL
        };
        let rest = (started.elapsed() * REST_PER_QUERY_TIME).clamp(interval, 10 * POLL_INTERVAL);
        let rest = timeout(rest, session.queued.notified());
        session.stopping.run_until_cancelled(rest).await;
    }
    running.join_all().await;
}

/// A lane's messages as a queue, oldest first. It ends when it is empty, when one needs an operator,
/// or when it meets an outage while other lanes may be waiting for a turn.
pub(super) struct Lane<S> {
    session: Arc<Session<S>>,
    shared: Shared,
    pub(super) name: Vec<u8>,
    /// The bytes that it may keep while it waits.
    share: usize,
    batch: BatchSize,
    /// The job to try again, before any other.
    again: Option<Job>,
    /// Held while its job runs.
    turn: Option<OwnedSemaphorePermit>,
    has_ended: bool,
}

impl<S> Lane<S> {
    pub(super) fn new(session: Arc<Session<S>>, shared: Shared, name: Vec<u8>) -> Self {
        let config = &session.context.config;
        let share = config.buffer.bytes / LANES_AT_ONCE;
        Self {
            share,
            batch: BatchSize::up_to((share / BYTES_PER_MESSAGE).clamp(1, config.batch_size)),
            session,
            shared,
            name,
            again: None,
            turn: None,
            has_ended: false,
        }
    }

    /// Reads its next messages. It first waits for whoever is at work on its key, except in the
    /// test kit, where `others_run` is false.
    pub(super) async fn read(&self, others_run: bool) -> Result<Option<Job>, Error> {
        let (session, store) = (&self.session, &self.session.context.store);
        let mut busy_since = None;
        loop {
            let turn = self.shared.turns.acquire().await;
            if session.stopping.is_cancelled() {
                return Ok(None);
            }
            let oldest =
                waiting::oldest_in_lane(store, &self.name, self.batch.messages, self.share).await?;
            let Some(first) = oldest.first() else {
                return Ok(None);
            };
            let (row, busy, in_doubt, token) =
                (first.row.clone(), first.busy, first.in_doubt, first.token);
            let rerun_key =
                (first.record.rerun).and_then(|_| session.scheduler.order_key(&first.record));
            let mut entries: Vec<_> = (oldest.into_iter())
                .map(|one| Entry::new(one.record, Some(one.row)))
                .collect();
            if others_run {
                entries[0].unload_above(self.share);
            }
            drop(turn);
            // Postgres's clock may step, so the attempt is timed here, from when it was first seen.
            if let Some(busy) = busy.filter(|_| others_run) {
                busy_since.take_if(|(seen, _)| *seen != busy);
                let (_, since) = busy_since.get_or_insert((busy, Instant::now()));
                if since.elapsed() < busy.length {
                    session.rest(POLL_INTERVAL).await;
                    continue;
                }
            }
            if in_doubt {
                release_abandoned(store, &row, token).await?;
                continue;
            }
            if let Some(key) = rerun_key.filter(|_| others_run) {
                // A live message that was claimed before the rerun was queued has not seen its hold.
                let running = session.scheduler.await_running(&entries[0].record, key);
                session.stopping.run_until_cancelled(running).await;
            }
            return Ok(Some(Job::of_set_aside(entries)));
        }
    }

    /// Reads a message's contents again if they were freed. Returns false if another is next by now.
    async fn reload(&self, entry: &mut Entry) -> Result<bool, Error> {
        if !entry.is_unloaded {
            return Ok(true);
        }
        let mut oldest =
            waiting::oldest_in_lane(&self.session.context.store, &self.name, 1, 0).await?;
        let seq = entry.row.as_ref().map(|row| row.seq);
        if let Some(same) = oldest.pop_if(|one| Some(one.row.seq) == seq) {
            (entry.record, entry.is_unloaded) = (same.record, false);
        }
        Ok(!entry.is_unloaded)
    }
}

impl<S> Queue for Lane<S> {
    async fn take(&mut self) -> Option<Job> {
        let session = self.session.clone();
        let report = |error: &Error| session.context.outages.report(error);
        loop {
            let mut job = match self.again.take() {
                Some(job) => job,
                None if self.has_ended => return None,
                None => self.read(true).await.inspect_err(report).ok()??,
            };
            let turn = self.shared.turns.clone().acquire_owned().await;
            let record = &job.entries[0].record;
            if session.stopping.is_cancelled()
                || !session.buffer().serves(&record.topic, record.partition)
            {
                return None;
            }
            self.turn = turn.ok();
            match self.reload(&mut job.entries[0]).await.inspect_err(report) {
                Ok(is_next) => return is_next.then_some(job),
                // Ending the lane would forget the attempts that the message has made.
                Err(_) => self.give_back(job, Step::Outage(POLL_INTERVAL)).await,
            }
        }
    }

    async fn give_back(&mut self, mut job: Job, step: Step) {
        job.entries[0].unload_above(self.share);
        self.turn = None;
        let (size, first) = (job.entries.len(), &job.entries[0]);
        let crashed = first.crashes > Some(0);
        match step {
            Step::Later => self.again = Some(job),
            Step::Done => self.batch.resize(size * 2, crashed),
            Step::Gone => self.has_ended = true,
            // A suspect stays until it is cleared or blamed, which takes a few attempts.
            Step::Outage(wait)
                if self.shared.crowded.load(Relaxed) && !first.tries.is_suspect() =>
            {
                self.session.rest(wait.max(POLL_INTERVAL)).await;
                self.has_ended = true;
            }
            Step::Again(wait) | Step::Outage(wait) if size == 1 => {
                self.session.rest(wait).await;
                self.again = Some(job);
            }
            Step::Split | Step::Again(_) | Step::Outage(_) => self.batch.resize(size / 2, crashed),
        }
    }
}

/// How many of a lane's messages run in one transaction.
struct BatchSize {
    messages: usize,
    most: usize,
    to_run_alone: usize,
}

impl BatchSize {
    /// The first message has usually failed before. Batches grow from there.
    fn up_to(most: usize) -> Self {
        Self {
            messages: 1,
            most,
            to_run_alone: 0,
        }
    }

    fn resize(&mut self, wanted: usize, crashed: bool) {
        // A batch's mark is on its first message, but any of them may be the one that kills.
        self.to_run_alone = match crashed {
            true => self.most,
            false => self.to_run_alone.saturating_sub(1),
        };
        self.messages = match self.to_run_alone {
            0 => wanted.clamp(1, self.most),
            _ => 1,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::BatchSize;

    #[test]
    fn after_a_crash_each_message_that_may_have_shared_its_batch_runs_alone() {
        let mut batch = BatchSize::up_to(3);
        let sizes = [false, false, true, false, false, false].map(|crashed| {
            batch.resize(batch.messages * 2, crashed);
            batch.messages
        });
        assert_eq!(sizes, [2, 3, 1, 1, 1, 2]);
    }
}
