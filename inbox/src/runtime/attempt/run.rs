//! One transaction's worth of work: it claims messages, runs the handler and commits.

use std::sync::Arc;

use super::{
    at_most_once,
    claim::{admit, identify},
    handler::{Call, Handler, Handling, supervise},
};
use crate::{
    error::{Error, ErrorKind},
    failure::Failure,
    message::Message,
    pool::Limiter,
    process::Outcome,
    record::Record,
    runtime::{
        context::{Context, Definition},
        queue::job::Entry,
        report::tally::Tally,
    },
    store::{
        set_aside::{row::AsideRow, waiting},
        sharing,
    },
    transaction::Tx,
};

/// Tries `entries` once.
pub(crate) async fn attempt(context: &Context, entries: &mut [Entry]) -> Result<Tally, Error> {
    let mut identity = context.identity().await?;
    let mut messages = Vec::with_capacity(entries.len());
    for entry in &*entries {
        messages.push(identify(context, &mut identity, entry).await?);
    }
    let handler = match &*context.handler {
        Handler::InTransaction(handler) => handler,
        Handler::AtMostOnce(effect) => {
            let row = &mut entries[0].row;
            return Box::pin(at_most_once::attempt(context, effect, messages, row)).await;
        }
    };
    // Either all of the messages are set aside, or none is.
    let rows = || entries.iter().filter_map(|entry| entry.row.as_ref());
    let has_new_id = |(row, message): (&AsideRow, &Message)| row.id != *message.stored_id();
    if messages.len() > 1 && rows().zip(&messages).any(has_new_id) {
        let problem = "a message whose id has changed must be claimed alone";
        return Err(Error::new(ErrorKind::Conflict, problem));
    }
    let (store, row) = (&context.store, entries[0].row.as_ref());
    let seqs: Vec<_> = rows().map(|row| row.seq).collect();
    let config = &context.config;
    let call = Call {
        store,
        handler,
        salt: &identity.salt,
        is_batch: !config.in_turn,
    };
    let custom_settings = match config.in_turn && messages.len() > 1 {
        true => Some(context.sharing.custom_settings(store).await?),
        false => None,
    };
    let work = async move |tx: &mut Tx<'_>, limits| {
        let session = match custom_settings {
            Some(names) => Some(sharing::session_settings(store, tx, names).await?),
            None => None,
        };
        let (new, mut tally) = admit(context, tx, messages, row, limits).await?;
        if !new.is_empty() {
            if !seqs.is_empty() && waiting::remove(store, Some(tx), &seqs).await? < seqs.len() {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    "another instance has run part of this batch",
                ));
            }
            let reset = match session.filter(|_| new.len() > 1) {
                Some(session) => Some(sharing::reset_script(store, tx, &session).await?),
                None => None,
            };
            let handling: Handling<'_> = match &reset {
                Some(reset) => Box::pin(context.sharing.in_turn(&call, tx, &new, reset)),
                None => Box::pin(call.once(tx, &new)),
            };
            let handled = supervise(context.name(), config.handler_timeout, &new, handling);
            handled.await.map_err(Failure::into_error)?;
            tally.processed = new.len();
        }
        Ok(tally)
    };
    let (isolation, timeout) = (store.config.isolation, Some(store.timeout()));
    store
        .pool
        .transaction_with(isolation, timeout, Limiter::Claim, work)
        .await
}

/// One attempt outside any session, with nothing to follow a failure.
pub(crate) async fn deliver(
    definition: &Definition,
    record: Arc<Record>,
) -> Result<Outcome<()>, Error> {
    let context = Context::new(definition, definition.new_activity(), None);
    let tally = attempt(&context, &mut [Entry::new(record, None)]).await?;
    if tally.processed + tally.duplicates == 0 {
        let problem =
            "the message is set aside: `Inbox::failed` lists it, or the one that holds its key";
        return Err(Error::new(ErrorKind::SetAside, problem));
    }
    Ok(if tally.processed > 0 {
        Outcome::Processed(())
    } else {
        Outcome::Duplicate
    })
}
