//! Keeps count while an action runs, for its caller and for the history.

use std::ops::Range;

use oncebox_inbox::store::history::Begun;

use crate::{
    database::Database,
    error::Result,
    progress::{Progress, STEP},
};

pub(crate) struct Steps<'a> {
    pub(super) entry: Begun<'a, Database>,
    pub(super) report: &'a mut (dyn FnMut(Progress) + Send),
    pub(super) progress: Progress,
    pub(super) changed: u64,
    /// Whether a step was begun whose result is not known.
    pub(super) is_in_doubt: bool,
}

impl Steps<'_> {
    /// Runs one transaction on `rows` of the counted rows. `work` returns how many it has changed.
    pub(crate) async fn take(
        &mut self,
        rows: usize,
        work: impl Future<Output = Result<u64>>,
    ) -> Result<u64> {
        self.is_in_doubt = true;
        let changed = work.await?;
        self.is_in_doubt = false;
        self.changed += changed;
        self.progress.done += (rows as u64).max(changed);
        (self.report)(self.progress);
        self.entry.count(self.changed).await?;
        Ok(changed)
    }
}

/// The places of each step's rows, among this many.
pub(crate) fn ranges(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let range = move |first: usize| first..rows.min(first + STEP);
    (0..rows).step_by(STEP).map(range)
}
