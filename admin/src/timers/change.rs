//! Cancels or fires timers, in steps.

use oncebox_core::Params;
use serde::Serialize;

use super::chosen::ChosenTimers;
use crate::{error::Result, history::record::Action, pool::Pool, progress::Progress};

/// The outcome of cancelling or firing.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ChangedTimers {
    /// How many were cancelled, or fired.
    pub timers: u64,
    /// How many were selected and left as they were: an open transaction had them locked, or they
    /// had just fired or been replaced.
    pub missed: u64,
}

pub(super) struct Change {
    command: &'static str,
    /// Takes the timers' due times and `seq`s, and returns how many it changed.
    sql: &'static str,
}

impl Change {
    /// It waits for no lock, so it cannot make a deadlock that aborts the application's transaction.
    pub(super) const CANCEL: Self = Self {
        command: "timers cancel",
        sql: "with cancelled as (
            delete from {schema}.outbox_timer where ctid = any (array(
                select t.ctid from unnest($1, $2) as listed (due_at, seq), lateral (
                    select ctid from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                    for update skip locked) t))
            returning 1)
        select count(*) from cancelled",
    };
    pub(super) const FIRE: Self = Self {
        command: "timers fire",
        sql: "select {schema}.outbox_fire_timers_now($1, $2)",
    };

    pub(super) async fn apply(
        self,
        pool: &Pool,
        chosen: &ChosenTimers,
        mut progress: impl FnMut(Progress),
    ) -> Result<ChangedTimers> {
        let (database, total) = (pool.get().await?, chosen.count());
        let action = Action::new(self.command, chosen.selection.clone());
        let begun = pool.author.begin(&database, action).await?;
        let (mut timers, mut done, mut last) = (0, 0, None);
        loop {
            progress(Progress { done, total });
            let keys = chosen.step(&database, done, last).await?;
            if keys.is_empty() {
                begun.finish(timers).await?;
                let missed = done - timers;
                return Ok(ChangedTimers { timers, missed });
            }
            (done, last) = (done + keys.len() as u64, keys.last().copied());
            let (due_ats, seqs): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
            let params: Params = &[&due_ats, &seqs];
            let row = database.query_one(self.sql, params).await?;
            timers += row.get::<i64>(0)?.unsigned_abs();
            begun.count(timers).await?;
        }
    }
}
