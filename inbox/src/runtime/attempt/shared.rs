//! Lets the messages of a handler that takes one at a time share a transaction.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oncebox_core::DatabaseError;
use tokio::sync::OnceCell;
use tracing::{Instrument, warn};

use super::handler::{Call, span_for};
use crate::{
    error::Error,
    failure::Failure,
    message::Message,
    store::{handle::SessionStore, sharing},
    transaction::{Pending, Tx},
};

/// What a session has learnt about sharing transactions.
#[derive(Default)]
pub(crate) struct Sharing {
    custom_settings: OnceCell<Vec<String>>,
    /// A handler has left rows in a temporary table, which only a commit treats as its owner meant.
    given_up: AtomicBool,
}

impl Sharing {
    pub(crate) fn is_given_up(&self) -> bool {
        self.given_up.load(Relaxed)
    }

    /// It may need a connection, so call it outside any transaction.
    pub(crate) async fn custom_settings(&self, store: &SessionStore) -> Result<&[String], Error> {
        let read = || sharing::custom_names(store);
        Ok(self.custom_settings.get_or_try_init(read).await?)
    }

    /// A reset fails for the message before it, as that one's commit would have.
    fn failed(&self, consumer: &str, error: DatabaseError) -> Failure {
        if error.sqlstate() == Some(sharing::TEMPORARY_ROWS) && !self.given_up.swap(true, Relaxed) {
            warn!(
                consumer,
                "the handler fills a temporary table, so its messages share no transaction"
            );
        }
        error.into()
    }

    /// Calls the handler for each message, and runs `reset` in between. Each message keeps its own trace.
    pub(crate) async fn in_turn(
        &self,
        call: &Call<'_>,
        tx: &mut Tx<'_>,
        messages: &[Message],
        reset: &str,
    ) -> Result<(), Failure> {
        let consumer = &call.store.config.name;
        for (place, message) in messages.chunks(1).enumerate() {
            let reset = match place {
                0 => Pending::default(),
                _ => tx
                    .send(reset)
                    .await
                    .map_err(|error| self.failed(consumer, error))?,
            };
            let run = call
                .once(tx, message)
                .instrument(span_for(consumer, message));
            let handled = reset.alongside(run).await;
            handled.map_err(|error| self.failed(consumer, error))??;
        }
        Ok(())
    }
}
