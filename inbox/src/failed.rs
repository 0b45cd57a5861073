//! What an operator can do about messages that a consumer has set aside.

use std::time::Duration;

use oncebox_core::{Params, Row};

use crate::{
    error::Error,
    inbox::Inbox,
    pool::Pool,
    store::{
        Runner,
        handle::Store,
        history::Reason,
        set_aside::{
            failed::{self, Decision, Selection, SetAside},
            stored::List,
        },
    },
};

/// Generous, since one statement may retry or discard millions of messages.
const TIMEOUT: Duration = Duration::from_secs(600);

impl<P: Pool> Inbox<P> {
    /// The oldest `limit` selected messages that failed or are in doubt.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn failed(&self, selection: &Selection, limit: u32) -> Result<Vec<SetAside>, Error> {
        let list = (&*self.config.name, List::Failed);
        failed::list(&Patient(self.store()), list, selection, limit, true).await
    }

    /// Has the running consumer try the selected messages again, and then those that wait behind
    /// them, in order. Returns how many were selected.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn retry(&self, selection: &Selection) -> Result<u64, Error> {
        self.decide(selection, Decision::Retry).await
    }

    /// Gives up on the selected messages, which releases those that wait behind them. A copy of
    /// each is kept, and its message id counts as handled for another retention period.
    /// Returns how many were selected.
    ///
    /// # Errors
    /// If the reason is blank, or Postgres fails.
    pub async fn discard(&self, selection: &Selection, reason: &str) -> Result<u64, Error> {
        let reason = reason.replace('\0', "");
        let decision = Decision::Discard(Reason::new(&reason)?);
        self.decide(selection, decision).await
    }

    /// The copies of the last `limit` selected messages that were discarded.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn discarded(
        &self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Vec<SetAside>, Error> {
        let list = (&*self.config.name, List::Discarded);
        failed::list(&Patient(self.store()), list, selection, limit, true).await
    }

    async fn decide(&self, selection: &Selection, decision: Decision<'_>) -> Result<u64, Error> {
        let (store, name) = (self.store(), &*self.config.name);
        let action = decision.entry(selection.to_json()).of(name);
        let begun = action.begin(&store).await?;
        let (patient, retention) = (Patient(store.clone()), Some(self.config.retention));
        let count = failed::decide(&patient, name, (selection, None), decision, retention).await?;
        // The action has succeeded even if this fails. Its entry then shows as unfinished.
        let _ = begun.finish(count).await;
        Ok(count)
    }
}

/// Gives each statement [`TIMEOUT`].
struct Patient(Store);

impl Runner for Patient {
    type Error = Error;

    async fn rows(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>, Error> {
        self.0.statement_within(TIMEOUT, sql, params).await
    }
}
