//! What a session does now and then beside its handlers: it prunes, and measures its backlog.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use oncebox_core::time::now_millis;
use tokio::time::sleep;
use tracing::warn;

use super::{context::Context, report::activity::Backlog, session::Session};
use crate::{
    error::Error,
    prune::{interval, prune_from},
    store::{gaps, offsets::progress, pruning::Place, reruns, set_aside::waiting},
    telemetry,
};

const COUNT_INTERVAL: Duration = Duration::from_secs(10);
const BACKLOG_INTERVAL: Duration = Duration::from_millis(500);
/// A source looks up the end of each log several times within this.
const END_LASTS: Duration = Duration::from_secs(30);

/// `is_stopped` tells from the source's state whether a partition cannot be read.
pub(super) async fn keep_measuring<S>(session: &Session<S>, is_stopped: fn(&S) -> bool) {
    let context = &session.context;
    loop {
        let mut backlog = Backlog {
            is_whole: context.activity.reaches_kafka(),
            ..Backlog::default()
        };
        for partition in session.buffer().partitions.values() {
            let name = format!("{}:{}", partition.topic, partition.number);
            if is_stopped(&partition.source) {
                backlog.stopped_partition = Some(name.clone());
            }
            backlog.partitions.push(name);
            let offsets = &partition.offsets;
            backlog.lag += partition.log_end.max(offsets.next()) - offsets.committable();
            backlog.is_whole &= partition
                .log_end_seen
                .is_some_and(|at| at.elapsed() < END_LASTS);
            let age = |time| Duration::from_millis(now_millis().saturating_sub(time).max(0) as u64);
            backlog.oldest = backlog.oldest.max(offsets.oldest().map(age));
        }
        backlog.partitions.sort();
        note_backlog(context, backlog);
        sleep(BACKLOG_INTERVAL).await;
    }
}

pub(super) fn note_backlog(context: &Context, backlog: Backlog) {
    telemetry::oldest_unfinished(context.name(), backlog.oldest.unwrap_or_default());
    telemetry::lag_known(context.name(), backlog.is_whole);
    context.activity.note_backlog(backlog);
}

pub(super) async fn keep_counting(context: &Context) {
    loop {
        if let Err(error) = count(context).await {
            context.outages.report(&error);
        }
        sleep(COUNT_INTERVAL).await;
    }
}

async fn count(context: &Context) -> Result<(), Error> {
    for (state, count) in waiting::count(&context.store).await? {
        telemetry::set_aside(context.name(), state.name(), count);
    }
    for (cause, count) in gaps::count_open(&context.store).await? {
        telemetry::gaps(context.name(), cause, count);
    }
    Ok(())
}

pub(super) async fn keep_pruning(context: &Context) {
    let (store, topics) = (&context.store, &context.config.topics);
    let interval = interval(store.config.retention);
    let (mut held_back_by, mut place) = (None, Place::default());
    loop {
        sleep(interval).await;
        let round = async {
            progress::remember_topics(store, topics).await?;
            let pruned = prune_from(store, &mut place).await?;
            if context.activity.can_report.load(Relaxed) {
                reruns::prune(store).await?;
            }
            Ok::<_, Error>(pruned)
        };
        match round.await {
            Ok(pruned) if pruned.held_back_by != held_back_by => {
                held_back_by = pruned.held_back_by;
                if let Some(topic) = held_back_by.as_ref().filter(|t| !topics.contains(t)) {
                    let consumer = context.name();
                    let command = context.command(&format!(
                        "prune --consumer {consumer} --forget-topic {topic}"
                    ));
                    warn!(%consumer, %topic, "ids are kept for a topic that nobody is reading; if that is for good, run `{command}`");
                }
            }
            Ok(_) => {}
            Err(error) => context.outages.report(&error),
        }
    }
}
