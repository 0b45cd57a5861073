//! Why a consumer is not getting on with what an operator has asked of it. Each reason is a clause.

use super::{
    read::{is_reported, running},
    settings::Settings,
    status::{ConsumerState, Instance},
};
use crate::{database::Database, error::Result};

/// Its running instances, or why none is at work.
pub(crate) async fn at_work(
    database: &Database,
    consumer: &str,
) -> Result<Result<Vec<Instance>, String>> {
    let settings = Settings::read(database, Some(consumer)).await?;
    let is_paused = settings.iter().any(|one| one.paused_at.is_some());
    let running = running(database, consumer).await?;
    let why = match (is_paused, running.is_empty()) {
        (false, false) => return Ok(Ok(running)),
        (true, false) => "the consumer is paused",
        (true, true) => "the consumer is paused, and no instance of it is known to run",
        (false, true) => "no instance of the consumer is known to run",
    };
    Ok(Err(why.to_owned()))
}

/// What keeps it from running messages, or from searching these partitions.
pub(crate) async fn of_work(
    database: &Database,
    consumer: &str,
    unsearched: &[(&str, i32)],
) -> Result<Option<String>> {
    let running = match at_work(database, consumer).await? {
        Ok(running) => running,
        Err(why) => return Ok(Some(why)),
    };
    let mut stalled = (running.iter()).filter(|one| one.state == ConsumerState::Stalled);
    if let Some(reason) = stalled.find_map(|one| one.reason.as_ref()) {
        return Ok(Some(format!("the consumer is stalled: {reason}")));
    }
    let unowned =
        (unsearched.iter()).find(|(topic, number)| !is_reported(&running, topic, *number));
    Ok(unowned.map(|(topic, number)| {
        format!("no instance that reports has the partition {topic}:{number}")
    }))
}
