//! The tasks that take jobs from the buffer and run them.

use std::{sync::Arc, time::Duration};

use oncebox_core::Backoff;
use tokio::time::sleep;

use super::executor::Step;
use crate::runtime::{queue::buffer::Job, session::Session};

/// A worker's rest after an outage. Otherwise every waiting key would knock on a service that is down.
const OUTAGE_REST: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

/// Runs jobs until the session stops.
pub(crate) async fn work<S: Send + 'static>(session: Arc<Session<S>>) {
    let (scheduler, stopping) = (&session.scheduler, &session.stopping);
    let mut outages = 0u32;
    while let Some(mut job) = scheduler.next_job(stopping).await {
        let step = run_job(&session, &mut job).await;
        outages = if matches!(step, Step::Outage(_)) {
            outages.saturating_add(1)
        } else {
            0
        };
        match step {
            Step::Done | Step::Gone => scheduler.finish(&job),
            Step::Split | Step::Later => scheduler.put_back(job, true),
            Step::Again(wait) | Step::Outage(wait) => put_back_after(session.clone(), job, wait),
        }
        if outages > 0 {
            stopping
                .run_until_cancelled(sleep(OUTAGE_REST.after(outages)))
                .await;
        }
    }
}

/// Takes a job one step, and has it split if it was a batch that failed.
pub(crate) async fn run_job<S>(session: &Session<S>, job: &mut Job) -> Step {
    let records: Vec<_> = job
        .entries
        .iter()
        .map(|entry| entry.record.clone())
        .collect();
    let step = session
        .executor
        .step(&records, &mut job.entries[0].progress, job.watched)
        .await;
    // Also after an outage, which may concern only one of the batch's keys.
    if records.len() > 1 && !matches!(step, Step::Done | Step::Later) {
        for entry in &mut job.entries {
            entry.batch_limit = records.len() / 2;
        }
    }
    step
}

/// The job keeps its lanes meanwhile, but no worker.
fn put_back_after<S: Send + 'static>(session: Arc<Session<S>>, job: Job, wait: Duration) {
    tokio::spawn(async move {
        session.stopping.run_until_cancelled(sleep(wait)).await;
        session.scheduler.put_back(job, false);
    });
}
