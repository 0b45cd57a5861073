//! What the job loop does about failures and crashes: it gathers the evidence, asks [`decide`], and
//! does as that says.

use std::{ops::ControlFlow, time::Instant};

use tokio::sync::SemaphorePermit;
use tracing::warn;

use crate::{
    error::{Error, ErrorKind},
    runtime::{
        attempt::give_up::give_up,
        blame::decide::{Evidence, Fault, Next, decide},
        context::Context,
        queue::job::{Job, Step},
    },
    telemetry,
};

/// Retries, splits or sets aside a job whose attempt has failed. `Err` means an outage.
pub(super) async fn follow(
    context: &Context,
    job: &mut Job,
    mut error: Error,
    started: Instant,
    sentinel_committed: bool,
) -> Result<Step, Error> {
    let (consumer, config, store) = (context.name(), &context.config, &context.store);
    let mut evidence = Evidence {
        suspect: error.is_suspect() && can_have_sentinel(context, job),
        sentinel_committed,
        blocker: None,
    };
    if error.blames_message() || (evidence.suspect && sentinel_committed) {
        let blocker = context
            .last_blocker
            .find(store, config.handler_timeout, &error, started);
        evidence.blocker = blocker.await;
    }
    let next = ask(context, job, Fault::Attempt(&mut error, evidence));
    telemetry::failure(consumer, error.kind());
    let first = &mut job.entries[0];
    let (attempt, record) = (first.tries.spent, &first.record);
    match next {
        Next::Outage => Err(error),
        Next::Split => Ok(Step::Split),
        Next::SetAside => give_up(context, first, attempt, &error.to_string()).await,
        Next::Again(wait) if error.kind() == ErrorKind::Conflict => Ok(Step::Again(wait)),
        Next::Again(wait) => {
            let (topic, partition, offset) = (&record.topic, record.partition, record.offset);
            warn!(%consumer, %topic, partition, offset, attempt, %error, "the handler failed; retrying");
            let text = format!(
                "attempt {attempt} of {} failed at offset {offset} of {topic}:{partition}: {error}",
                config.retry.attempts
            );
            context
                .activity
                .note_failure(&mut first.failing, text, false);
            Ok(Step::Again(wait))
        }
    }
}

pub(super) fn outage(context: &Context, job: &mut Job, error: &Error) -> Step {
    context.outages.report(error);
    let first = &mut job.entries[0];
    let text = format!("it waits for an outage to end: {error}");
    context
        .activity
        .note_failure(&mut first.failing, text, true);
    Step::Outage(first.tries.outage())
}

pub(super) fn can_have_sentinel(context: &Context, job: &Job) -> bool {
    job.entries.len() == 1
        && !context.handler.is_at_most_once()
        && context.store.pool.max_size() > 1
}

/// Marks a watched job's first message, and returns its permits to run. Earlier crashes may end the step instead.
pub(super) async fn begin_watch<'a>(
    context: &'a Context,
    job: &mut Job,
) -> Result<ControlFlow<Step, Option<SemaphorePermit<'a>>>, Error> {
    let (guard, store, first) = (&context.crash_guard, &context.store, &mut job.entries[0]);
    let record = first.record.clone();
    let crashes = match first.crashes {
        Some(crashes) => crashes,
        None => *first.crashes.insert(guard.crashes(store, &record).await?),
    };
    let permits = match (crashes > 0).then(|| ask(context, job, Fault::Crashes(crashes))) {
        None => 1,
        Some(Next::Split) => return Ok(ControlFlow::Break(Step::Split)),
        Some(Next::SetAside) => {
            let error = format!("the process died {crashes} times while handling this message");
            let step = give_up(context, &job.entries[0], crashes.unsigned_abs(), &error).await?;
            guard.own_mark(&record, crashes);
            end_watch(context, job).await;
            return Ok(ControlFlow::Break(step));
        }
        // It runs alone, so another crash can only be its own.
        Some(_) => context.config.concurrency as u32,
    };
    let permits = context.handlers.acquire_many(permits).await.ok();
    guard.mark(store, &record, crashes).await?;
    Ok(ControlFlow::Continue(permits))
}

pub(super) async fn end_watch(context: &Context, job: &Job) {
    let (guard, record) = (&context.crash_guard, &job.entries[0].record);
    if let Err(error) = guard.clear_mark(&context.store, record).await {
        context.outages.report(&error);
    }
}

fn ask(context: &Context, job: &mut Job, fault: Fault<'_>) -> Next {
    let messages = job.entries.len();
    decide(
        fault,
        messages,
        &mut job.entries[0].tries,
        context.config.retry,
    )
}
