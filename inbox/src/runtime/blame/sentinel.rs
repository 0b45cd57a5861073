//! Evidence that tells a message which ends its own connection from an outage.
//!
//! That other work commits between its attempts proves nothing: an outage may come and go. So a
//! second transaction, the *sentinel*, stays open around the attempt. An outage takes both.

use tokio::sync::Mutex;

use crate::{
    error::Error,
    store::{handle::SessionStore, server},
};

#[derive(Default)]
pub(crate) struct Sentinel {
    /// One at a time, so that sentinels cannot take the connections that their attempts need.
    turn: Mutex<()>,
}

impl Sentinel {
    /// Returns the result of `attempt`, and whether the sentinel committed.
    pub(crate) async fn around<T: Default>(
        &self,
        store: &SessionStore,
        attempt: impl Future<Output = Result<T, Error>>,
    ) -> (Result<T, Error>, bool) {
        let _turn = self.turn.lock().await;
        let mut result = None;
        let outcome = &mut result;
        let sentinel = store
            .transaction(async move |tx| {
                server::enter(store, tx).await?;
                *outcome = Some(attempt.await);
                Ok(())
            })
            .await;
        match result {
            Some(result) => (result, sentinel.is_ok()),
            None => (sentinel.map(|()| T::default()), false),
        }
    }
}
