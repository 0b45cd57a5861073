//! Runs one session after another, and ends each in good order.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    blame::decide::OUTAGE_BACKOFF,
    context::{Context, Definition},
    jobs::{job_loop, set_aside},
    maintenance::{keep_counting, keep_measuring, keep_pruning, note_backlog},
    report::{
        activity::{Activity, Backlog, Trouble},
        reporter::Reporter,
        tally::Tally,
    },
    session::Session,
};
use crate::{
    error::{Error, ErrorKind},
    store::server,
    telemetry,
};

/// The end of the grace period is kept for committing offsets and leaving the group.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);
/// After a session that lasted this long, the back-off begins anew.
const HEALTHY_SESSION: Duration = Duration::from_secs(30);

/// Where a consumer's records come from.
pub(crate) trait Source {
    /// What it keeps for each partition.
    type State: Send + 'static;

    /// Begins to assign partitions and push records, and goes on until the session is `closing`.
    /// The receiver completes once the source has recorded its progress and ended.
    fn start(&self, session: &Arc<Session<Self::State>>) -> Result<oneshot::Receiver<()>, Error>;

    /// Whether a partition cannot be read until an operator acts.
    fn is_stopped(state: &Self::State) -> bool;
}

pub(crate) async fn run_until(
    definition: &Definition,
    source: &impl Source,
    stop: &CancellationToken,
) -> Result<(), Error> {
    telemetry::start_at_zero(&definition.store.config.name, Tally::outcome_names());
    let activity = definition.new_activity();
    let _following = definition.health.follow(&activity);
    let mut reporter = Reporter::new(definition, &activity);
    let result = tokio::select! {
        result = run_sessions(definition, &activity, source, stop) => result,
        never = reporter.keep_reporting() => never,
    };
    reporter.sign_off(result.as_ref().err()).await;
    result
}

async fn run_sessions(
    definition: &Definition,
    activity: &Arc<Activity>,
    source: &impl Source,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let consumer = &definition.store.config.name;
    let (mut failures, mut has_run) = (0u32, false);
    while let Some(checked) = stop
        .run_until_cancelled(server::identify(&definition.store))
        .await
    {
        let started = Instant::now();
        let error = match checked {
            // Once running, a refused login is more likely a passing fault than a wrong password.
            Err(mut error) if has_run => {
                error.set_kind(ErrorKind::Unavailable);
                error
            }
            Err(error) => error,
            Ok(server) => {
                has_run = true;
                let context = Context::new(definition, activity.clone(), Some(server));
                match run_session(&Arc::new(context), source, stop).await {
                    Some(error) => error,
                    None => break,
                }
            }
        };
        if matches!(error.kind(), ErrorKind::Setup | ErrorKind::Invalid) {
            return Err(error);
        }
        warn!(%consumer, %error, "the consumer will start again");
        activity.note(Trouble::Restart, &error);
        failures = if started.elapsed() > HEALTHY_SESSION {
            1
        } else {
            failures.saturating_add(1)
        };
        stop.run_until_cancelled(sleep(OUTAGE_BACKOFF.after(failures)))
            .await;
    }
    // It was told to stop, and its process may go on serving the gauge to an alert.
    telemetry::lag_known(consumer, true);
    info!(%consumer, "the consumer has stopped");
    Ok(())
}

/// Returns why the session ended, unless it was told to.
async fn run_session<S: Source>(
    context: &Arc<Context>,
    source: &S,
    stop: &CancellationToken,
) -> Option<Error> {
    let (config, guard, store) = (&context.config, &context.crash_guard, &context.store);
    let prepare = async {
        // Before the first offset is stored, so that every backup with one also has this.
        context.identity().await?;
        guard.clear_marks_and_starts(store).await
    };
    if let Err(error) = stop.run_until_cancelled(prepare).await? {
        return Some(error);
    }
    context.activity.note_session();
    let session = Arc::new(Session::new(context.clone(), stop));
    let _close_on_drop = session.closing.clone().drop_guard();
    let source_ended = match source.start(&session) {
        Ok(source_ended) => source_ended,
        Err(error) => return Some(error),
    };
    let mut tasks = JoinSet::new();
    for _ in 0..config.concurrency {
        tasks.spawn(job_loop::work(session.clone()));
    }
    tasks.spawn(set_aside::run(session.clone()));

    tokio::select! {
        biased;
        () = session.stopping.cancelled() => {}
        () = context.outages.history_changed.cancelled() => {
            let reason = "Postgres restarted, failed over or was restored, so its offsets are read again";
            session.fail(Error::unavailable(reason));
        }
        _ = tasks.join_next() => session.fail(Error::unavailable("a worker ended unexpectedly")),
        () = keep_pruning(context) => {}
        () = keep_counting(context) => {}
        () = keep_measuring(&session, S::is_stopped) => {}
    }
    note_backlog(context, Backlog::default());

    let deadline = Instant::now() + config.grace_period;
    let time_to_leave = TIME_TO_LEAVE.min(config.grace_period / 2);
    let handlers_end = async { while tasks.join_next().await.is_some() {} };
    if timeout_at(deadline - time_to_leave, handlers_end)
        .await
        .is_err()
    {
        warn!(consumer = %context.name(), "dropping handlers that outlasted the grace period");
    }
    let deadline = deadline.min(Instant::now() + TIME_TO_LEAVE);
    // Before the partitions move on. What fails here is left to the next session.
    let _ = timeout_at(deadline, async {
        tasks.shutdown().await;
        guard.clear_marks(store).await
    })
    .await;
    session.closing.cancel();
    if timeout_at(deadline, source_ended).await.is_err() {
        warn!(consumer = %context.name(), "could not leave the group in time; some messages will be read again");
    }
    let _ = timeout_at(deadline, guard.clear_marks_and_starts(store)).await;
    let unexplained = || Error::unavailable("a Kafka thread ended unexpectedly");
    (!stop.is_cancelled()).then(|| session.take_failure().unwrap_or_else(unexplained))
}
