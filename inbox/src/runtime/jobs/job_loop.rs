//! The loop that every message passes through, and the workers that run it on the buffer.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use oncebox_core::Backoff;

use super::failure;
use crate::{
    error::Error,
    runtime::{
        attempt::run::attempt,
        context::Context,
        queue::job::{Job, Step},
        session::Session,
    },
};

/// A worker's rest after an outage. Otherwise every waiting key would knock on a service that is down.
const OUTAGE_REST: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

/// Where jobs come from, and where they wait between attempts.
pub(super) trait Queue {
    /// `None` ends the loop.
    async fn take(&mut self) -> Option<Job>;

    async fn give_back(&mut self, job: Job, step: Step);
}

/// Takes one job after another a step further, until `queue` has no more.
pub(super) async fn run<S>(session: &Session<S>, queue: &mut impl Queue) {
    let (context, gate) = (&*session.context, &session.context.activity.gate);
    while let Some(mut job) = queue.take().await {
        let step = if job.entries.len() > 1 && context.sharing.is_given_up() {
            Step::Split
        } else if let Some(_running) = gate.enter() {
            let step = try_once(context, &mut job).await;
            step.unwrap_or_else(|error| failure::outage(context, &mut job, &error))
        } else {
            job.entries[0].failing = None;
            session.stopping.run_until_cancelled(gate.opened()).await;
            // The queue then looks whether the partition is still its own.
            Step::Later
        };
        queue.give_back(job, step).await;
    }
}

/// Makes one attempt, and does what must follow if it fails. An error is an outage.
async fn try_once(context: &Context, job: &mut Job) -> Result<Step, Error> {
    let permits = match job.watched {
        false => context.handlers.acquire().await.ok(),
        true => match Box::pin(failure::begin_watch(context, job)).await? {
            ControlFlow::Continue(permits) => permits,
            ControlFlow::Break(step) => return Ok(step),
        },
    };
    let started = Instant::now();
    let needs_sentinel =
        job.entries[0].tries.needs_sentinel() && failure::can_have_sentinel(context, job);
    // Boxed, or a debug build copies it into every frame above, and nearly fills the stack.
    let attempt = Box::pin(attempt(context, &mut job.entries));
    let (result, sentinel_committed) = match needs_sentinel {
        false => (attempt.await, false),
        true => Box::pin(context.sentinel.around(&context.store, attempt)).await,
    };
    let step = match result {
        Ok(tally) => Ok(tally.report(context).await),
        Err(error) => {
            Box::pin(failure::follow(
                context,
                job,
                error,
                started,
                sentinel_committed,
            ))
            .await
        }
    };
    drop(permits);
    if job.watched {
        Box::pin(failure::end_watch(context, job)).await;
    }
    step
}

/// Runs the buffer's jobs until the session stops.
pub(crate) async fn work<S: Send + 'static>(session: Arc<Session<S>>) {
    run(&session, &mut Worker::new(&session)).await;
}

/// The buffer, as one worker's queue.
pub(super) struct Worker<'a, S> {
    session: &'a Arc<Session<S>>,
    /// How many of its last jobs met an outage.
    outages: u32,
}

impl<'a, S> Worker<'a, S> {
    pub(super) fn new(session: &'a Arc<Session<S>>) -> Self {
        Self {
            session,
            outages: 0,
        }
    }
}

impl<S: Send + 'static> Queue for Worker<'_, S> {
    async fn take(&mut self) -> Option<Job> {
        let session = self.session;
        if self.outages > 0 {
            session.rest(OUTAGE_REST.after(self.outages)).await;
        }
        session.scheduler.next_job(&session.stopping).await
    }

    async fn give_back(&mut self, mut job: Job, step: Step) {
        self.outages = match step {
            Step::Outage(_) => self.outages.saturating_add(1),
            _ => 0,
        };
        // Also after an outage, which may concern only one of the batch's keys.
        let half = job.entries.len() / 2;
        if half > 0 && !matches!(step, Step::Done | Step::Later) {
            for entry in &mut job.entries {
                entry.batch_limit = half;
            }
        }
        match step {
            Step::Done | Step::Gone => self.session.scheduler.finish(&job),
            Step::Split | Step::Later => self.session.scheduler.put_back(job, true),
            // The job keeps its lanes meanwhile, but no worker.
            Step::Again(wait) | Step::Outage(wait) => {
                let session = self.session.clone();
                tokio::spawn(async move {
                    session.rest(wait).await;
                    session.scheduler.put_back(job, false);
                });
            }
        }
    }
}
