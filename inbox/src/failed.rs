//! What an operator can do about messages that a consumer has set aside.

use std::time::Duration;

use crate::{
    error::Error,
    inbox::Inbox,
    pool::Pool,
    store::{
        history,
        set_aside::failed::{self, Selection, SetAside},
    },
};

impl<P: Pool> Inbox<P> {
    /// How long each statement of the calls below may take.
    #[doc(hidden)]
    #[must_use]
    pub fn operator_timeout(mut self, timeout: Duration) -> Self {
        self.config.operator_timeout = timeout;
        self
    }

    /// The oldest `limit` selected messages that failed or are in doubt.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn failed(&self, selection: &Selection, limit: u32) -> Result<Vec<SetAside>, Error> {
        failed::list(&self.store(), selection, limit).await
    }

    /// Has the running consumer try the selected messages again, and then those that wait behind
    /// them, in order. Returns how many were selected.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn retry(&self, selection: &Selection) -> Result<u64, Error> {
        let (store, work) = (self.store(), self.release(selection, None));
        history::record(&store, "failed retry", &selection.to_json(), None, work).await
    }

    /// Gives up on the selected messages, which releases those that wait behind them. A copy of
    /// each is kept, and its message id counts as handled for another retention period.
    /// Returns how many were selected.
    ///
    /// # Errors
    /// If Postgres fails.
    pub async fn discard(&self, selection: &Selection, reason: &str) -> Result<u64, Error> {
        let (store, reason) = (self.store(), Some(reason));
        let work = self.release(selection, reason);
        history::record(&store, "failed discard", &selection.to_json(), reason, work).await
    }

    /// Retries, or with a `reason` discards, for a caller that writes the history itself.
    #[doc(hidden)]
    pub async fn release(&self, selection: &Selection, reason: Option<&str>) -> Result<u64, Error> {
        match reason {
            Some(reason) => failed::discard(&self.store(), selection, reason).await,
            None => failed::retry(&self.store(), selection).await,
        }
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
        failed::list_discarded(&self.store(), selection, limit).await
    }
}
