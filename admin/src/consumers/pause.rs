//! Pausing and resuming a consumer.

use std::time::{Duration, Instant};

use oncebox_core::Params;
use serde_json::json;

use super::{
    names,
    read::{IS_RUNNING, is_unreported},
};
use crate::{
    database::Database,
    error::Result,
    history::record::{Action, Author},
    pause::Paused,
};

const PAUSE: &str = "
    insert into {schema}.inbox_consumer as known (consumer, paused_at) values ($1, now())
    on conflict (consumer) do update set paused_at = now() where known.paused_at is null
    returning {schema}.inbox_enter(null, null)";
const RESUME: &str = "
    update {schema}.inbox_consumer set paused_at = null where consumer = $1 and paused_at is not null
    returning {schema}.inbox_enter(null, null)";
/// Longer than a handler may take by default.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(40);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn pause(database: &Database, author: &Author, consumer: &str) -> Result<Paused> {
    let changed = change(database, author, "pause", PAUSE, consumer).await?;
    // The first is null if no instance is running.
    let confirmed = format!(
        "select bool_and(state = 'paused' and (reported_at > paused_at) is true), not exists (
            select from {{schema}}.inbox_offsets join {{schema}}.inbox_consumer using (consumer)
            where consumer = $1 and topic = any (topics) and {})
        from {{schema}}.inbox_instance join {{schema}}.inbox_consumer using (consumer)
        where consumer = $1 and {IS_RUNNING}",
        is_unreported()
    );
    let (params, started): (Params, _) = (&[&consumer], Instant::now());
    loop {
        let row = database.query_one(&confirmed, params).await?;
        let (settled, timeout) = match (row.get(0)?, row.get(1)?) {
            (None, _) => (false, Duration::ZERO),
            (Some(false), _) => (false, CONFIRM_TIMEOUT),
            (Some(true), has_every_partition) => (has_every_partition, REBALANCE_TIMEOUT),
        };
        if settled || started.elapsed() >= timeout {
            return Ok(Paused { changed, settled });
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub(crate) async fn resume(database: &Database, author: &Author, consumer: &str) -> Result<bool> {
    change(database, author, "resume", RESUME, consumer).await
}

async fn change(
    database: &Database,
    author: &Author,
    name: &str,
    sql: &str,
    consumer: &str,
) -> Result<bool> {
    names::check(database, consumer).await?;
    let action = Action::new(name, json!({})).of(consumer);
    let set = async {
        let changed = database.query(sql, &[&consumer]).await?;
        Ok(changed.len() as u64)
    };
    Ok(author.record(database, action, set).await? > 0)
}
