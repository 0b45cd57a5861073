//! A session is one membership of the consumer group, on one run of Postgres.
//!
//! Whatever casts doubt on its progress ends it. The next one starts from the offsets that Postgres
//! holds, and the inbox drops what is then read twice.

use std::{sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{Definition, engine::Engine, kafka, replay, retry::outage_wait, shared::Shared};
use crate::{
    Error, ErrorKind,
    inbox::{PATIENCE, Store},
    transaction::within,
};

/// The end of the grace period is kept for committing offsets and leaving the group.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);
const PRUNE_INTERVAL: Duration = Duration::from_secs(30);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn run_until(
    definition: &Arc<Definition>,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let consumer = &definition.store.records.name;
    let (mut failures, mut has_run) = (0u32, false);
    while let Some(checked) = stop
        .run_until_cancelled(check_database(&definition.store))
        .await
    {
        let started = Instant::now();
        let error = match checked {
            // Once running, a refused login is more likely a passing fault than a wrong password.
            Err(error) if has_run => error.with_kind(ErrorKind::Unavailable),
            Err(error) => error,
            Ok(server) => {
                has_run = true;
                match run_one(Engine::new(definition.clone(), Some(server)), stop).await {
                    Some(error) => error,
                    None => break,
                }
            }
        };
        if matches!(error.kind(), ErrorKind::Setup | ErrorKind::Invalid) {
            return Err(error);
        }
        warn!(%consumer, %error, "the consumer will start again");
        failures = if started.elapsed() > PATIENCE {
            1
        } else {
            failures.saturating_add(1)
        };
        stop.run_until_cancelled(sleep(outage_wait(failures))).await;
    }
    info!(%consumer, "the consumer has stopped");
    Ok(())
}

/// Checks the schema's version, and returns what identifies this run of Postgres.
async fn check_database(store: &Store) -> Result<i64, Error> {
    let check = store.pool.transaction(PATIENCE, async |tx| {
        store.records.schema.check_version(tx.connection()).await?;
        let rows = store
            .records
            .query(tx.connection(), "select {schema}.inbox_server()", &[])
            .await?;
        Ok(rows[0].get(0)?)
    });
    within(Some(PATIENCE), check).await
}

/// Returns why the session ended, unless it was told to.
async fn run_one(engine: Engine, stop: &CancellationToken) -> Option<Error> {
    if let Err(error) = stop.run_until_cancelled(engine.clear_traces()).await? {
        return Some(error);
    }
    let shared = Arc::new(Shared::new(engine, stop));
    let _close_on_drop = shared.closing.clone().drop_guard();
    let left_group = match kafka::spawn(&shared) {
        Ok(left_group) => left_group,
        Err(error) => return Some(error),
    };
    let settings = shared.engine.settings();
    let mut tasks = JoinSet::new();
    for _ in 0..settings.concurrency {
        tasks.spawn(shared.clone().work());
    }
    tasks.spawn(replay::run(shared.clone()));

    tokio::select! {
        biased;
        () = shared.stopping.cancelled() => {}
        () = shared.engine.history_changed.cancelled() => {
            let reason = "Postgres restarted, failed over or was restored, so its offsets are read again";
            shared.fail(Error::new(ErrorKind::Unavailable, reason));
        }
        _ = tasks.join_next() => shared.fail(Error::new(ErrorKind::Unavailable, "a worker ended unexpectedly")),
        () = keep_pruning(&shared.engine) => {}
        () = keep_reporting(&shared.engine) => {}
    }

    let deadline = Instant::now() + settings.grace_period;
    let time_to_leave = TIME_TO_LEAVE.min(settings.grace_period / 2);
    let handlers_end = async { while tasks.join_next().await.is_some() {} };
    if timeout_at(deadline - time_to_leave, handlers_end)
        .await
        .is_err()
    {
        warn!(consumer = %shared.engine.records().name, "dropping handlers that outlasted the grace period");
    }
    let deadline = deadline.min(Instant::now() + TIME_TO_LEAVE);
    // Before the partitions move on. What fails here is left to the next session.
    let _ = timeout_at(deadline, async {
        tasks.shutdown().await;
        shared.engine.clear_marks().await
    })
    .await;
    shared.closing.cancel();
    if timeout_at(deadline, left_group).await.is_err() {
        warn!(consumer = %shared.engine.records().name, "could not leave the group in time; some messages will be read again");
    }
    let _ = timeout_at(deadline, shared.engine.clear_traces()).await;
    let unexplained = || Error::new(ErrorKind::Unavailable, "a Kafka thread ended unexpectedly");
    (!stop.is_cancelled()).then(|| shared.take_failure().unwrap_or_else(unexplained))
}

async fn keep_reporting(engine: &Engine) {
    loop {
        let report = async {
            engine.report_set_aside().await?;
            engine.report_gaps().await
        };
        if let Err(error) = report.await {
            engine.report_outage(&error);
        }
        sleep(REPORT_INTERVAL).await;
    }
}

async fn keep_pruning(engine: &Engine) {
    let records = engine.records();
    let interval = (records.retention / 2).clamp(Duration::from_secs(1), PRUNE_INTERVAL);
    let mut held_back_by = None;
    loop {
        sleep(interval).await;
        let prune = async {
            engine.note_topics_read().await?;
            engine.store().prune().await
        };
        match prune.await {
            Ok(pruned) if pruned.held_back_by != held_back_by => {
                held_back_by = pruned.held_back_by;
                if let Some(topic) = held_back_by
                    .as_ref()
                    .filter(|topic| !engine.settings().topics.contains(topic))
                {
                    let consumer = &records.name;
                    let command = records.schema.command(&format!(
                        "prune --consumer {consumer} --forget-topic {topic}"
                    ));
                    warn!(%consumer, %topic, "ids are kept for a topic that nobody is reading; if that is for good, run `{command}`");
                }
            }
            Ok(_) => {}
            Err(error) => engine.report_outage(&error),
        }
    }
}
