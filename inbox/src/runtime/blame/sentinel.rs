//! Telling a message that ends its own connection from an outage.
//!
//! That other work commits between its attempts proves nothing: an outage may come and go. So a
//! second transaction, the *sentinel*, stays open around the attempt. An outage takes both.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::decide::Progress;
use crate::{
    error::{Error, ErrorKind},
    record::Record,
    runtime::{
        attempt::{handler::Handler, run::attempt},
        context::Context,
        report::tally::Tally,
    },
    store::server,
};

#[derive(Default)]
pub(crate) struct Sentinel {
    /// One at a time, so that sentinels cannot take the connections that their attempts need.
    turn: Mutex<()>,
}

impl Sentinel {
    /// Makes an attempt. A seeming outage that is shown to be the message's own becomes its failure.
    pub(crate) async fn attempt(
        &self,
        context: &Context,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> Result<Tally, Error> {
        let can_judge = records.len() == 1
            && matches!(*context.handler, Handler::InTransaction(_))
            && context.store.pool.max_size() > 1;
        let (result, committed) = if can_judge && progress.tries.needs_sentinel() {
            Box::pin(self.around_attempt(context, records, progress)).await
        } else {
            // Boxed, or a debug build copies it into every frame above, and nearly fills the stack.
            let attempt = Box::pin(attempt(
                context,
                records,
                &mut progress.row,
                &progress.behind,
            ));
            (attempt.await, false)
        };
        result.map_err(|error| {
            let suspect = can_judge && error.is_suspect();
            match progress.tries.is_to_blame(suspect, committed) {
                true => error.with_kind(ErrorKind::Handler),
                false => error,
            }
        })
    }

    /// Also returns whether the sentinel committed.
    async fn around_attempt(
        &self,
        context: &Context,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> (Result<Tally, Error>, bool) {
        let _turn = self.turn.lock().await;
        let (store, mut result) = (&context.store, None);
        let (outcome, row) = (&mut result, &mut progress.row);
        let sentinel = store
            .transaction(async move |tx| {
                server::enter(store, tx).await?;
                *outcome = Some(attempt(context, records, row, &[]).await);
                Ok(())
            })
            .await;
        match result {
            Some(result) => (result, sentinel.is_ok()),
            None => (sentinel.map(|()| Tally::default()), false),
        }
    }
}
