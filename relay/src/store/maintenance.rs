//! Chores: gauges, and pruning kept events.

use std::{convert::Infallible, sync::Arc, time::Duration};

use oncebox_core::{Limits, Params, Witness};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::connection::Store;
use crate::{Error, Health, config::Config};

const INTERVAL: Duration = Duration::from_secs(10);
/// A chore can wait for the next round, and its backend is gone by then whatever befalls the connection.
const LOCK_WAIT: Duration = Duration::from_millis(500);
const PRUNE_ROWS: i32 = 5000;

const MEASURE: &str = "select
    coalesce({schema}.relay_oldest_pending(first_seq), 0),
    (select count(*) from {schema}.outbox_held_event)::float8,
    (select count(*) from {schema}.outbox_held_topic)::float8,
    (select count(paused_at) from {schema}.relay_last_lease())::float8,
    coalesce({schema}.outbox_timer_overdue(first_due_at), 0),
    first_number, to_json(fronts)::text as hint
    from {schema}.outbox_fronts($1::json, $2) fronts";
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
    /// Where the last round found the live rows to begin. Only the SQL reads it.
    hint: Option<String>,
    is_failing: bool,
    witness: Witness,
}

/// What a relay may do on one more connection. Two earlier backends and the connection that
/// looks for them are all that it may hold.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Allowed {
    /// It is connecting, or looking.
    Nothing,
    /// It could not connect, or refused the schema, so it has not looked.
    Gauges,
    /// The server has finished all that was sent on earlier connections.
    Everything,
}

/// Does each round on a connection of its own, as far as that is `allowed`.
pub(crate) async fn maintenance(
    config: &Arc<Config>,
    health: &Health,
    mut allowed: watch::Receiver<Allowed>,
) -> Infallible {
    let mut chores = Chores::default();
    loop {
        let _ = allowed.wait_for(|now| *now != Allowed::Nothing).await;
        let connected = tokio::select! {
            connected = Store::connect(config) => connected,
            _ = allowed.wait_for(|now| *now == Allowed::Nothing) => continue,
        };
        // A statement is never abandoned. Its backend would run on, beside the next round's.
        let now = || *allowed.borrow();
        match connected {
            Ok(store) if now() == Allowed::Gauges => chores.only_measure(&store, health).await,
            Ok(store) => while now() == Allowed::Everything && chores.step(&store, health).await {},
            Err(error) => chores.note(Err(error), health),
        }
        // The next round begins with the gauges, and prunes only if this relay still leads.
        chores.pruning = None;
        sleep(interval(config)).await;
    }
}

/// For when this process no longer relays the outbox, so that no alert goes on firing.
pub(crate) fn clear_gauges(config: &Config) {
    for name in GAUGES.into_iter().chain(["oncebox_relay_delayed_topics"]) {
        metrics::gauge!(name, config.labels.iter()).set(0);
    }
}

impl Chores {
    /// Runs one statement if one is due, and says whether the round has more.
    pub(crate) async fn step(&mut self, store: &Store, health: &Health) -> bool {
        let outcome = match self.pruning.take().zip(store.config.keep_published) {
            Some(((after, rows), period)) => self.prune(store, period, after, rows).await,
            None if !self.is_due() => return false,
            None => self.measure(store, health).await,
        };
        if self.pruning.is_none() {
            self.end_round(store, outcome, health);
        }
        self.pruning.is_some()
    }

    /// A round that writes nothing, if one is due.
    pub(crate) async fn only_measure(&mut self, store: &Store, health: &Health) {
        if self.is_due() {
            let outcome = self.update_gauges(store).await;
            self.end_round(store, outcome.map(drop), health);
        }
    }

    fn is_due(&self) -> bool {
        self.next_round.is_none_or(|time| time <= Instant::now())
    }

    fn end_round(&mut self, store: &Store, outcome: Result<(), Error>, health: &Health) {
        self.next_round = Some(Instant::now() + interval(&store.config));
        self.note(outcome, health);
    }

    fn note(&mut self, outcome: Result<(), Error>, health: &Health) {
        // An outage is reported by the main loop, so speak only if that is doing well.
        if let (Err(error), false, None) = (&outcome, self.is_failing, health.problem()) {
            tracing::warn!(%error, "cannot update gauges or prune kept events; will try again");
        }
        self.is_failing = outcome.is_err();
    }

    async fn measure(&mut self, store: &Store, health: &Health) -> Result<(), Error> {
        let first_kept = self.update_gauges(store).await?;
        let prunes = store.config.keep_published.is_some() && health.is_leader();
        if prunes {
            self.look_at_clock(store).await?;
            self.pruning = Some((first_kept - 1, PRUNE_ROWS));
        }
        Ok(())
    }

    /// Returns a number below which no event is kept.
    async fn update_gauges(&mut self, store: &Store) -> Result<i64, Error> {
        let params: Params = &[&self.hint, &store.config.keep_published.is_some()];
        let mut first_kept = 0;
        for row in store.query_within(limits(store), MEASURE, params).await? {
            for (index, name) in GAUGES.into_iter().enumerate() {
                metrics::gauge!(name, store.config.labels.iter()).set(row.get::<f64>(index)?);
            }
            (first_kept, self.hint) = (row.named("first_number")?, row.named("hint")?);
        }
        Ok(first_kept)
    }

    async fn look_at_clock(&self, store: &Store) -> Result<(), Error> {
        let testimony = self.witness.testimony();
        let params = testimony.each_ref().map(|number| number as _);
        for row in store
            .query_within(limits(store), Witness::LOOK, &params)
            .await?
        {
            self.witness.note(row.get(0)?, row.get(1)?);
        }
        Ok(())
    }

    async fn prune(
        &mut self,
        store: &Store,
        period: Duration,
        after: i64,
        rows: i32,
    ) -> Result<(), Error> {
        let params: Params = &[&period.as_secs_f64(), &after, &rows];
        self.pruning = match store.query_within(limits(store), PRUNE, params).await {
            Ok(result) => {
                let last = result
                    .first()
                    .map(|row| row.get::<Option<i64>>(0))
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
