//! Runs the set-aside messages that nothing holds any more: retried ones, and those behind them.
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

use tokio::{task::JoinSet, time::sleep};

use super::{
    engine::{Progress, Step},
    offsets::Load,
    shared::Shared,
};
use crate::Error;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Looking takes longer the more keys are held, so it is then done less often.
const REST_PER_QUERY_TIME: u32 = 20;
/// Each keeps one message in memory, or a batch within its share of the buffer's size. Handlers
/// are limited by the consumer's concurrency.
const LANES_AT_ONCE: usize = 256;

pub(super) async fn run(shared: Arc<Shared>) {
    let mut running = JoinSet::new();
    let mut lanes = HashSet::new();
    let crowded = Arc::new(AtomicBool::new(false));
    // Each search goes on after this lane, so that all get their turn.
    let mut last = Vec::new();
    while !shared.stopping.is_cancelled() {
        while let Some(Ok(lane)) = running.try_join_next() {
            lanes.remove::<Vec<u8>>(&lane);
        }
        let partitions: Vec<_> = shared
            .board()
            .partitions
            .values()
            .map(|p| (p.topic.clone(), p.number))
            .collect();
        let started = Instant::now();
        let found = shared
            .stopping
            .run_until_cancelled(
                shared
                    .engine
                    .runnable_lanes(&partitions, &last, LANES_AT_ONCE),
            )
            .await;
        let found = found.transpose().unwrap_or_else(|error| {
            shared.engine.report_outage(&error);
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
                let (shared, crowded) = (shared.clone(), crowded.clone());
                running.spawn(async move {
                    if let Err(error) = drain(&shared, &lane, &crowded).await {
                        shared.engine.report_outage(&error);
                    }
                    lane
                });
            }
        }
        crowded.store(lanes.len() == LANES_AT_ONCE, Relaxed);
        let interval = if more {
            POLL_INTERVAL / 10
        } else {
            last.clear();
            POLL_INTERVAL
        };
        let rest = (started.elapsed() * REST_PER_QUERY_TIME).clamp(interval, 10 * POLL_INTERVAL);
        shared.stopping.run_until_cancelled(sleep(rest)).await;
    }
    running.join_all().await;
}

/// Runs a lane's messages, oldest first, until it is empty, one needs an operator, or it meets an
/// outage while other lanes may be waiting for a turn.
async fn drain(shared: &Shared, lane: &[u8], crowded: &AtomicBool) -> Result<(), Error> {
    let (engine, settings) = (&shared.engine, shared.engine.settings());
    let pause = |wait| shared.stopping.run_until_cancelled(sleep(wait));
    // The first message has usually failed before. Batches grow from there.
    let mut limit = Load {
        messages: 1,
        bytes: settings.buffer.bytes / LANES_AT_ONCE,
    };
    let mut to_run_alone = 0;
    loop {
        let oldest = engine.oldest_in_lane(lane, limit).await?;
        let Some(first) = oldest.first() else {
            return Ok(());
        };
        if first.abandoned {
            engine.release_abandoned(&first.row, first.token).await?;
            continue;
        }
        let (records, mut behind): (Vec<_>, Vec<_>) =
            oldest.into_iter().map(|one| (one.record, one.row)).unzip();
        let mut progress = Progress {
            row: Some(behind.remove(0)),
            behind,
            ..Progress::default()
        };
        let next_size = loop {
            if shared.stopping.is_cancelled()
                || shared
                    .board()
                    .slot(&records[0].topic, records[0].partition)
                    .is_none()
            {
                return Ok(());
            }
            // Always watched: no offset would show that one of these keeps killing the process.
            match engine.step(&records, &mut progress, true).await {
                Step::Done => break records.len() * 2,
                Step::Gone => return Ok(()),
                // A suspect stays until it is cleared or blamed, which takes a few attempts.
                Step::Outage(wait) if crowded.load(Relaxed) && !progress.tries.is_suspect() => {
                    pause(wait.max(POLL_INTERVAL)).await;
                    return Ok(());
                }
                Step::Again(wait) | Step::Outage(wait) if records.len() == 1 => pause(wait).await,
                Step::Split | Step::Again(_) | Step::Outage(_) => break records.len() / 2,
            };
        };
        // A batch's mark is on its first message, but any of them may be the one that kills.
        to_run_alone = match progress.deaths {
            Some(1..) => settings.batch_size,
            _ => usize::saturating_sub(to_run_alone, 1),
        };
        limit.messages = if to_run_alone > 0 {
            1
        } else {
            next_size.clamp(1, settings.batch_size)
        };
    }
}
