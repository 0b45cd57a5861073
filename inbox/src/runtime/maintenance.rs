//! What a session does now and then beside its handlers: it prunes, and updates the gauges.

use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use super::context::Context;
use crate::{
    error::Error,
    prune::prune,
    store::{gaps, offsets::progress, set_aside::waiting},
    telemetry,
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(30);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn keep_reporting(context: &Context) {
    loop {
        if let Err(error) = report(context).await {
            context.outages.report(&error);
        }
        sleep(REPORT_INTERVAL).await;
    }
}

async fn report(context: &Context) -> Result<(), Error> {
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
    let interval = (store.config.retention / 2).clamp(Duration::from_secs(1), PRUNE_INTERVAL);
    let mut held_back_by = None;
    loop {
        sleep(interval).await;
        let round = async {
            progress::remember_topics(store, topics).await?;
            prune(store).await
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
