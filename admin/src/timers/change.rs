//! Cancels or fires timers, in steps.

use oncebox_inbox::store::{Runner, history::Action};
use serde::Serialize;

use super::chosen::ChosenTimers;
use crate::{error::Result, pool::Pool, progress::Progress};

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

/// Runs `sql` on the chosen timers, and records that under `command`.
pub(super) async fn change(
    pool: &Pool,
    command: &str,
    sql: &str,
    chosen: &ChosenTimers,
    mut progress: impl FnMut(Progress),
) -> Result<ChangedTimers> {
    let (database, total) = (pool.get().await?, chosen.count());
    let action = Action::new(command, chosen.selection.clone());
    let begun = action.begin(&*database).await?;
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
        let changed: i64 = database.value(sql, &[&due_ats, &seqs]).await?;
        timers += changed.unsigned_abs();
        begun.count(timers).await?;
    }
}
