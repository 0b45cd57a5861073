//! Takes messages one step towards being durable in Postgres, whether they come from the source or
//! from the table of set-aside messages.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::{
    error::{Error, ErrorKind},
    record::Record,
    runtime::{
        attempt::run,
        blame::{
            blocked::LastBlocker,
            decide::{Evidence, Fault, Next, decide},
            sentinel::Sentinel,
        },
        context::Context,
        queue::buffer::Progress,
        report::tally::{Tally, announce_set_aside},
    },
    store::identity,
    telemetry,
};

pub(crate) struct Executor {
    context: Arc<Context>,
    stopping: CancellationToken,
    handlers: Semaphore,
    sentinel: Sentinel,
    last_blocker: LastBlocker,
}

pub(crate) enum Step {
    /// The messages are durable: handled, duplicates, or set aside.
    Done,
    /// A set-aside message is no longer this instance's to run.
    Gone,
    Again(Duration),
    Outage(Duration),
    Split,
    /// Nothing was tried, since the consumer was paused.
    Later,
}

impl Executor {
    pub(crate) fn new(context: Arc<Context>, stopping: CancellationToken) -> Self {
        Self {
            handlers: Semaphore::new(context.config.concurrency),
            context,
            stopping,
            sentinel: Sentinel::default(),
            last_blocker: LastBlocker::default(),
        }
    }

    /// Makes one attempt, and sets a lone message aside if that was its last. A `watched` step
    /// marks its first record.
    pub(crate) async fn step(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
        watched: bool,
    ) -> Step {
        let (context, gate) = (&*self.context, &self.context.activity.gate);
        if records.len() > 1 && context.sharing.is_given_up() {
            return Step::Split;
        }
        let Some(_running) = gate.enter() else {
            progress.failing = None;
            self.stopping.run_until_cancelled(gate.opened()).await;
            // The caller then looks whether the partition is still its own.
            return Step::Later;
        };
        let step = if watched {
            self.watched_step(records, progress).await
        } else {
            let _permit = self.handlers.acquire().await;
            self.plain_step(records, progress).await
        };
        step.unwrap_or_else(|error| {
            context.outages.report(&error);
            let text = format!("it waits for an outage to end: {error}");
            let failing = &mut progress.failing;
            context.activity.note_failure(failing, text, true);
            Step::Outage(progress.tries.outage())
        })
    }

    async fn watched_step(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> Result<Step, Error> {
        let (context, record) = (&*self.context, &records[0]);
        let (guard, store) = (&context.crash_guard, &context.store);
        let crashes = match progress.crashes {
            Some(crashes) => crashes,
            None => *progress.crashes.insert(guard.crashes(store, record).await?),
        };
        let (tries, policy) = (&mut progress.tries, context.config.retry);
        let next =
            (crashes > 0).then(|| decide(Fault::Crashes(crashes), records.len(), tries, policy));
        let step = match next {
            Some(Next::Split) => return Ok(Step::Split),
            Some(Next::SetAside) => {
                let error = format!("the process died {crashes} times while handling this message");
                let step = self
                    .give_up(record, progress, crashes.unsigned_abs(), &error)
                    .await?;
                guard.own_mark(record, crashes);
                Ok(step)
            }
            _ => {
                // After a crash, it runs alone.
                let permits = next.map_or(1, |_| context.config.concurrency as u32);
                let _permits = self.handlers.acquire_many(permits).await;
                guard.mark(store, record, crashes).await?;
                self.plain_step(records, progress).await
            }
        };
        if let Err(error) = guard.clear_mark(store, record).await {
            context.outages.report(&error);
        }
        step
    }

    async fn plain_step(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> Result<Step, Error> {
        let (context, started) = (&*self.context, Instant::now());
        let (store, config) = (&context.store, &context.config);
        let can_judge = || {
            records.len() == 1 && !context.handler.is_at_most_once() && store.pool.max_size() > 1
        };
        // Boxed, or a debug build copies it into every frame above, and nearly fills the stack.
        let attempt = Box::pin(run::attempt(
            context,
            records,
            &mut progress.row,
            &progress.behind,
        ));
        let (result, sentinel_committed) = match progress.tries.needs_sentinel() && can_judge() {
            true => Box::pin(self.sentinel.around(store, attempt)).await,
            false => (attempt.await, false),
        };
        let mut error = match result {
            Ok(tally) => return Ok(self.finish(&tally).await),
            Err(error) => error,
        };
        let mut evidence = Evidence {
            suspect: error.is_suspect() && can_judge(),
            sentinel_committed,
            blocker: None,
        };
        if error.blames_message() || (evidence.suspect && sentinel_committed) {
            let blocker = self
                .last_blocker
                .find(store, config.handler_timeout, &error, started);
            evidence.blocker = blocker.await;
        }
        let (consumer, record, policy) = (context.name(), &records[0], config.retry);
        let fault = Fault::Attempt(&mut error, evidence);
        let next = decide(fault, records.len(), &mut progress.tries, policy);
        telemetry::failure(consumer, error.kind());
        let attempt = progress.tries.spent;
        match next {
            Next::Outage => Err(error),
            Next::Split => Ok(Step::Split),
            Next::SetAside | Next::InDoubt => {
                self.give_up(record, progress, attempt, &error.to_string())
                    .await
            }
            Next::Again(wait) => {
                if error.kind() != ErrorKind::Conflict {
                    let (topic, partition, offset) =
                        (&record.topic, record.partition, record.offset);
                    warn!(%consumer, %topic, partition, offset, attempt, %error, "the handler failed; retrying");
                    let text = format!(
                        "attempt {attempt} of {} failed at offset {offset} of {topic}:{partition}: {error}",
                        policy.attempts
                    );
                    let failing = &mut progress.failing;
                    context.activity.note_failure(failing, text, false);
                }
                Ok(Step::Again(wait))
            }
        }
    }

    async fn give_up(
        &self,
        record: &Arc<Record>,
        progress: &Progress,
        attempts: u32,
        error: &str,
    ) -> Result<Step, Error> {
        let row = progress.row.as_ref();
        let tally = run::set_aside(&self.context, record, row, attempts, error).await?;
        if tally.failed > 0 {
            announce_set_aside(&self.context, record, error);
        }
        Ok(self.finish(&tally).await)
    }

    async fn finish(&self, tally: &Tally) -> Step {
        if let Some(last) = tally.other_keys.last() {
            let count =
                identity::count_other_keys(&self.context.store, tally.other_keys.len(), last);
            if let Err(error) = Box::pin(count).await {
                self.context.outages.report(&error);
            }
        }
        tally.report(self.context.name());
        self.context.activity.note_finished();
        if tally.is_empty() {
            Step::Gone
        } else {
            Step::Done
        }
    }
}
