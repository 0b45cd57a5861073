//! Runs the set-aside messages that nothing holds any more: retried ones, and those behind them.
//!
//! Row locks make it safe for any instance to run any of them. Each looks only at its own
//! partitions, so that instances do not compete.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{task::JoinSet, time::sleep};

use super::{
    engine::{Progress, Step},
    shared::Shared,
};
use crate::Error;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Looking takes longer the more keys are held, so it is then done less often.
const REST_PER_QUERY_TIME: u32 = 20;
/// Each lane keeps one message in memory. Handlers are limited by the consumer's concurrency.
const LANES_AT_ONCE: usize = 256;

pub(super) async fn run(shared: Arc<Shared>) {
    let mut running = JoinSet::new();
    let mut lanes = HashSet::new();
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
            .run_until_cancelled(shared.engine.runnable_lanes(&partitions, LANES_AT_ONCE))
            .await;
        let found = found.transpose().unwrap_or_else(|error| {
            shared.engine.report_outage(&error);
            None
        });
        let found = found.unwrap_or_default();
        let interval = if found.len() < LANES_AT_ONCE {
            POLL_INTERVAL
        } else {
            POLL_INTERVAL / 10
        };
        let rest = (started.elapsed() * REST_PER_QUERY_TIME).clamp(interval, 10 * POLL_INTERVAL);
        for lane in found {
            if lanes.len() < LANES_AT_ONCE && lanes.insert(lane.clone()) {
                let shared = shared.clone();
                running.spawn(async move {
                    if let Err(error) = drain(&shared, &lane).await {
                        shared.engine.report_outage(&error);
                    }
                    lane
                });
            }
        }
        shared.stopping.run_until_cancelled(sleep(rest)).await;
    }
    running.join_all().await;
}

/// Runs a lane's messages, oldest first, until it is empty or one needs an operator.
async fn drain(shared: &Shared, lane: &[u8]) -> Result<(), Error> {
    let engine = &shared.engine;
    while let Some(oldest) = engine.oldest_in_lane(lane).await? {
        if let Some(attempt) = oldest.abandoned_attempt {
            engine.release_abandoned(&oldest.row, attempt).await?;
            continue;
        }
        let mut progress = Progress {
            row: Some(oldest.row),
            ..Progress::default()
        };
        let record = [oldest.record];
        loop {
            if shared.stopping.is_cancelled()
                || shared
                    .board()
                    .slot(&record[0].topic, record[0].partition)
                    .is_none()
            {
                return Ok(());
            }
            // Always watched: no offset would show that one of these keeps killing the process.
            match engine.step(&record, &mut progress, true).await {
                Step::Done => break,
                Step::Gone | Step::Split => return Ok(()),
                Step::Again(wait) | Step::Outage(wait) => {
                    shared.stopping.run_until_cancelled(sleep(wait)).await
                }
            };
        }
    }
    Ok(())
}
