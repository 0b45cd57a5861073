//! Pausing and resuming a consumer.

use std::time::{Duration, Instant};

use oncebox_inbox::store::{history::Action, offsets::progress, reports};
use serde_json::json;

use super::{
    names,
    read::{is_reported, running},
    settings::Settings,
    status::{ConsumerState, Instance},
};
use crate::{database::Database, error::Result, pause::Paused};

/// Longer than a handler may take by default.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(40);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn pause(database: &Database, consumer: &str) -> Result<Paused> {
    let changed = set_paused(database, consumer, true).await?;
    let started = Instant::now();
    loop {
        let (settled, timeout) = look(database, consumer).await?;
        if settled || started.elapsed() >= timeout {
            return Ok(Paused { changed, settled });
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Whether every partition's owner has confirmed the pause, and otherwise how long that is worth waiting for.
async fn look(database: &Database, consumer: &str) -> Result<(bool, Duration)> {
    let running = running(database, consumer).await?;
    let settings = Settings::read(database, Some(consumer)).await?.pop();
    let Some(settings) = settings.filter(|_| !running.is_empty()) else {
        return Ok((false, Duration::ZERO));
    };
    let has_confirmed = |instance: &Instance| {
        let is_later = |paused_at| instance.reported_at > paused_at;
        instance.state == ConsumerState::Paused && settings.paused_at.is_some_and(is_later)
    };
    if !running.iter().all(has_confirmed) {
        return Ok((false, CONFIRM_TIMEOUT));
    }
    let partitions = progress::extents(database, consumer).await?;
    let mut read = partitions.iter().filter(|one| settings.reads(&one.topic));
    let all_owned = read.all(|one| is_reported(&running, &one.topic, one.number));
    Ok((all_owned, REBALANCE_TIMEOUT))
}

/// Returns whether that is a change.
pub(crate) async fn set_paused(database: &Database, consumer: &str, paused: bool) -> Result<bool> {
    names::check(database, consumer).await?;
    let action = Action::new(if paused { "pause" } else { "resume" }, json!({})).of(consumer);
    let set = reports::set_paused(database, consumer, paused);
    Ok(action.record(database, set).await? > 0)
}
