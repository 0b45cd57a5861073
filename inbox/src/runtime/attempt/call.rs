//! Calls a handler in its transaction, with what the outbox must know about its messages.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oncebox_core::{DatabaseError, lineage::Lineage};
use tokio::sync::OnceCell;
use tracing::{Instrument, warn};

use super::handler::{InTransaction, span_for};
use crate::{
    error::Error,
    failure::Failure,
    message::Message,
    store::{handle::SessionStore, reruns, sharing},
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
}

pub(crate) struct Call<'a> {
    pub(crate) store: &'a SessionStore,
    pub(crate) handler: &'a InTransaction,
    pub(crate) salt: &'a [u8],
    pub(crate) is_batch: bool,
}

impl Call<'_> {
    /// Calls the handler once.
    pub(crate) async fn once(&self, tx: &mut Tx<'_>, messages: &[Message]) -> Result<(), Failure> {
        let parents = messages.iter().map(|message| message.as_parent(self.salt));
        let mut parents: Vec<_> = parents.collect();
        if messages.iter().any(Message::is_rerun) {
            let earlier = reruns::begin(self.store, tx, messages).await?;
            for (parent, kinds) in parents.iter_mut().zip(earlier) {
                parent.earlier_timers = kinds;
            }
        }
        let inbox = (
            self.store.config.schema.clone(),
            self.store.config.name.clone(),
        );
        let lineage = Lineage::new(&tx.connection(), Some(inbox), parents, self.is_batch);
        lineage
            .during(async { (self.handler)(tx, messages).await })
            .await
    }

    /// Calls it for each message, and runs `reset` in between. Each message keeps its own trace.
    pub(crate) async fn in_turn(
        &self,
        tx: &mut Tx<'_>,
        messages: &[Message],
        reset: &str,
        sharing: &Sharing,
    ) -> Result<(), Failure> {
        let consumer = &self.store.config.name;
        for (place, message) in messages.chunks(1).enumerate() {
            let reset = match place {
                0 => Pending::default(),
                _ => tx
                    .send(reset)
                    .await
                    .map_err(|error| sharing.failed(consumer, error))?,
            };
            let run = self
                .once(tx, message)
                .instrument(span_for(consumer, message));
            let handled = reset.alongside(run).await;
            handled.map_err(|error| sharing.failed(consumer, error))??;
        }
        Ok(())
    }
}
