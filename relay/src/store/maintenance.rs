//! Chores: gauges, and pruning kept events.

use std::{convert::Infallible, sync::Arc, time::Duration};

use oncebox_driver::Limits;
use tokio::time::{Instant, sleep};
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

/// Where a round of chores stands.
#[derive(Default)]
pub(crate) struct Chores {
    next_round: Option<Instant>,
    /// After which number to prune next, and how many rows.
    pruning: Option<(i64, i32)>,
    is_failing: bool,
}

/// Does each round on a connection of its own.
pub(crate) async fn maintenance(config: &Arc<Config>, health: &Health) -> Infallible {
    let mut chores = Chores::default();
    loop {
        match Store::connect(config, None).await {
            Ok(store) => while chores.step(&store, health).await {},
            Err(error) => chores.note(Err(error), health),
        }
        sleep(interval(config)).await;
    }
}

/// For when this process no longer relays the outbox, so that no alert goes on firing.
pub(crate) fn clear_gauges(config: &Config) {
    for name in GAUGES.into_iter().chain(["oncebox_relay_delayed_topics"]) {
        metrics::gauge!(name, config.labels()).set(0);
    }
}

impl Chores {
    /// Runs one statement if one is due, and says whether the round has more.
    pub(crate) async fn step(&mut self, store: &Store, health: &Health) -> bool {
        let outcome = match self.pruning.take().zip(store.config.keep_published) {
            Some(((after, rows), period)) => self.prune(store, period, after, rows).await,
            None if self.next_round.is_some_and(|time| Instant::now() < time) => return false,
            None => self.measure(store, health).await,
        };
        if self.pruning.is_none() {
            self.next_round = Some(Instant::now() + interval(&store.config));
            self.note(outcome, health);
        }
        self.pruning.is_some()
    }

    fn note(&mut self, outcome: Result<(), Error>, health: &Health) {
        // An outage is reported by the main loop, so speak only if that is doing well.
        if let (Err(error), false, None) = (&outcome, self.is_failing, health.problem()) {
            tracing::warn!(%error, "cannot update gauges or prune kept events; will try again");
        }
        self.is_failing = outcome.is_err();
    }

    async fn measure(&mut self, store: &Store, health: &Health) -> Result<(), Error> {
        for row in store.query_within(limits(store), MEASURE, &[]).await? {
            for (index, name) in GAUGES.into_iter().enumerate() {
                metrics::gauge!(name, store.config.labels()).set(column::<f64>(&row, index)?);
            }
        }
        let prunes = store.config.keep_published.is_some() && health.is_leader();
        self.pruning = prunes.then_some((0, PRUNE_ROWS));
        Ok(())
    }

    async fn prune(
        &mut self,
        store: &Store,
        period: Duration,
        after: i64,
        rows: i32,
    ) -> Result<(), Error> {
        let params: Params = &[
            (&period.as_secs_f64(), Type::FLOAT8),
            (&after, Type::INT8),
            (&rows, Type::INT4),
        ];
        self.pruning = match store.query_within(limits(store), PRUNE, params).await {
            Ok(result) => {
                let last = result
                    .first()
                    .map(|row| column::<Option<i64>>(row, 0))
                    .transpose()?;
                last.flatten().map(|last| (last, rows))
            }
            Err(error) if error.is_too_slow() && !store.is_broken() && rows > 1 => {
                Some((after, (rows / 4).max(1)))
            }
            Err(error) => return Err(error),
        };
        Ok(())
    }
}

fn limits(store: &Store) -> Limits {
    Limits::within(store.config.timeout).lock_wait(LOCK_WAIT)
}

fn interval(config: &Config) -> Duration {
    config
        .keep_published
        .map_or(INTERVAL, |period| period.min(INTERVAL))
}
