//! Background chores on a connection of their own: gauges, and pruning kept events.

use std::{convert::Infallible, sync::Arc, time::Duration};

use oncebox_driver::Limits;
use tokio_postgres::types::Type;

use super::connection::{Params, Store, column};
use crate::{Error, Health, config::Config};

const INTERVAL: Duration = Duration::from_secs(10);
/// A chore can wait for the next round, and its backend is gone by then whatever befalls the connection.
const LOCK_WAIT: Duration = Duration::from_millis(500);
const PRUNE_ROWS: i32 = 5000;

const MEASURE: &str = "select
    coalesce({schema}.relay_oldest_pending(), 0),
    (select count(*) from {schema}.outbox_held_event)::float8,
    (select count(*) from {schema}.outbox_held_topic)::float8,
    (select count(paused_at) from {schema}.relay_lease)::float8,
    coalesce({schema}.outbox_timer_overdue(), 0)";
const GAUGES: [&str; 5] = [
    "oncebox_outbox_oldest_pending_seconds",
    "oncebox_outbox_held_events",
    "oncebox_outbox_held_topics",
    "oncebox_outbox_paused",
    "oncebox_outbox_timer_overdue_seconds",
];

/// What a failover brings back is pruned again, so the commit waits for no standby.
const PRUNE: &str = "select {schema}.relay_prune($1 * interval '1 s', $2, $3), set_config('synchronous_commit', 'off', true)";

pub(crate) async fn maintenance(config: &Arc<Config>, health: &Health) -> Infallible {
    let mut failing = false;
    loop {
        let outcome = round(config, health).await;
        // An outage is reported by the main loop, so speak only if that is doing well.
        if let (Err(error), false, None) = (&outcome, failing, health.problem()) {
            tracing::warn!(%error, "cannot update gauges or prune kept events; will try again");
        }
        failing = outcome.is_err();
        tokio::time::sleep(
            config
                .keep_published
                .map_or(INTERVAL, |period| period.min(INTERVAL)),
        )
        .await;
    }
}

async fn round(config: &Arc<Config>, health: &Health) -> Result<(), Error> {
    let limits = Limits::within(config.timeout).lock_wait(LOCK_WAIT);
    let store = Store::connect_with(config, limits).await?;
    for row in store.query(MEASURE, &[]).await? {
        for (index, name) in GAUGES.into_iter().enumerate() {
            metrics::gauge!(name).set(column::<f64>(&row, index)?);
        }
    }
    let Some(period) = config.keep_published.filter(|_| health.is_leader()) else {
        return Ok(());
    };
    prune(&store, period).await
}

async fn prune(store: &Store, period: Duration) -> Result<(), Error> {
    let (mut pruned_to, mut rows) = (Some(0i64), PRUNE_ROWS);
    while let Some(after) = pruned_to {
        let params: Params = &[
            (&period.as_secs_f64(), Type::FLOAT8),
            (&after, Type::INT8),
            (&rows, Type::INT4),
        ];
        match store.query_one(PRUNE, params).await {
            Ok(row) => pruned_to = column(&row, 0)?,
            Err(error) if error.is_too_slow() && !store.is_broken() && rows > 1 => {
                rows = (rows / 4).max(1);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
