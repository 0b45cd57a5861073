//! Telling a message that ends its own connection from an outage.
//!
//! That other work commits between its attempts proves nothing: an outage may come and go. So a
//! second transaction, the *witness*, stays open around the attempt. An outage takes both.

use std::sync::Arc;

use super::{
    attempt::Tally,
    engine::{Engine, Progress},
    handler::Handler,
};
use crate::{Error, ErrorKind, message::Record};

const ENTER: &str = "select {schema}.inbox_enter($1, $2)";

impl Engine {
    /// Makes an attempt. A seeming outage that is shown to be the message's own becomes its failure.
    pub(super) async fn judged_attempt(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> Result<Tally, Error> {
        let can_judge = records.len() == 1
            && matches!(self.definition.handler, Handler::InTransaction(_))
            && self.store().pool.max_size() > 1;
        let (result, witness_committed) = if can_judge && progress.tries.needs_witness() {
            Box::pin(self.witnessed_attempt(records, progress)).await
        } else {
            (
                self.attempt(records, &mut progress.row, &progress.behind)
                    .await,
                false,
            )
        };
        result.map_err(|error| {
            match progress
                .tries
                .is_to_blame(can_judge && error.is_suspect(), witness_committed)
            {
                true => error.with_kind(ErrorKind::Handler),
                false => error,
            }
        })
    }

    async fn witnessed_attempt(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> (Result<Tally, Error>, bool) {
        let _turn = self.witness.acquire().await;
        let mut result = None;
        let (outcome, row) = (&mut result, &mut progress.row);
        let witness = self
            .transaction(async move |tx| {
                self.query(tx, ENTER, &[self.server(), self.timeout_ms()])
                    .await?;
                *outcome = Some(self.attempt(records, row, &[]).await);
                Ok(())
            })
            .await;
        match result {
            Some(result) => (result, witness.is_ok()),
            None => (witness.map(|()| Tally::default()), false),
        }
    }
}
