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
    sync::Semaphore,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::executor::Step;
use crate::{
    error::Error,
    runtime::{
        attempt::at_most_once::release_abandoned, queue::buffer::Progress, session::Session,
    },
    store::set_aside::waiting,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Looking takes longer the more keys are held, so it is then done less often.
const REST_PER_QUERY_TIME: u32 = 20;
/// Each keeps one message in memory, or a batch within its share of the buffer's size. Handlers
/// are limited by the consumer's concurrency.
const LANES_AT_ONCE: usize = 256;

/// What the lanes of one session share.
struct Shared {
    /// Whether other lanes may be waiting for a place.
    crowded: AtomicBool,
    /// As many as there are workers. So however many lanes run, live messages get half of the
    /// handlers and connections when they want them.
    turns: Semaphore,
}

pub(crate) async fn run<S: Send + 'static>(session: Arc<Session<S>>) {
    let context = &session.context;
    let mut running = JoinSet::new();
    let mut lanes = HashSet::new();
    let shared = Arc::new(Shared {
        crowded: AtomicBool::new(false),
        turns: Semaphore::new(context.config.concurrency),
    });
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
                let (session, shared) = (session.clone(), shared.clone());
                running.spawn(async move {
                    if let Err(error) = run_lane(&session, &lane, &shared).await {
                        session.context.outages.report(&error);
                    }
                    lane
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

/// Runs a lane's messages, oldest first, until it is empty, one needs an operator, or it meets an
/// outage while other lanes may be waiting for a turn.
async fn run_lane<S>(session: &Session<S>, lane: &[u8], shared: &Shared) -> Result<(), Error> {
    let (store, config) = (&session.context.store, &session.context.config);
    let pause = |wait| session.stopping.run_until_cancelled(sleep(wait));
    let (mut batch, max_bytes) = (
        BatchSize::up_to(config.batch_size),
        config.buffer.bytes / LANES_AT_ONCE,
    );
    let mut watched = None;
    loop {
        let oldest = {
            let _turn = shared.turns.acquire().await;
            if session.stopping.is_cancelled() {
                return Ok(());
            }
            waiting::oldest_in_lane(store, lane, batch.messages, max_bytes).await?
        };
        let Some(first) = oldest.first() else {
            return Ok(());
        };
        // Postgres's clock may step, so the attempt is timed here, from when it was first seen.
        if let Some(busy) = first.busy {
            watched.take_if(|(seen, _)| *seen != busy);
            let (_, since) = watched.get_or_insert((busy, Instant::now()));
            if since.elapsed() < busy.length {
                pause(POLL_INTERVAL).await;
                continue;
            }
        }
        if first.in_doubt {
            release_abandoned(store, &first.row, first.token).await?;
            continue;
        }
        let (records, mut behind): (Vec<_>, Vec<_>) =
            oldest.into_iter().map(|one| (one.record, one.row)).unzip();
        let mut progress = Progress {
            row: Some(behind.remove(0)),
            behind,
            ..Progress::default()
        };
        if records[0].rerun.is_some() {
            // A live message that was claimed before the rerun was queued has not seen its hold.
            let running = session.scheduler.await_running(&records[0]);
            session.stopping.run_until_cancelled(running).await;
        }
        let next_size = loop {
            let turn = shared.turns.acquire().await;
            let (topic, partition) = (&records[0].topic, records[0].partition);
            if session.stopping.is_cancelled() || !session.buffer().serves(topic, partition) {
                return Ok(());
            }
            // Always watched: no offset would show that one of these keeps killing the process.
            let step = session.executor.step(&records, &mut progress, true).await;
            drop(turn);
            match step {
                Step::Later => continue,
                Step::Done => break records.len() * 2,
                Step::Gone => return Ok(()),
                // A suspect stays until it is cleared or blamed, which takes a few attempts.
                Step::Outage(wait)
                    if shared.crowded.load(Relaxed) && !progress.tries.is_suspect() =>
                {
                    pause(wait.max(POLL_INTERVAL)).await;
                    return Ok(());
                }
                Step::Again(wait) | Step::Outage(wait) if records.len() == 1 => pause(wait).await,
                Step::Split | Step::Again(_) | Step::Outage(_) => break records.len() / 2,
            };
        };
        batch.resize(next_size, progress.crashes > Some(0));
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
