//! One transaction's worth of work: claim messages and run the handler, or set a message aside.

use std::sync::Arc;

use oncebox_core::Limits;

use super::{
    at_most_once,
    call::Call,
    claim::{admit, claim},
    handler::{Handler, Handling, supervise},
};
use crate::{
    error::{Error, ErrorKind},
    failure::Failure,
    message::Message,
    process::Outcome,
    record::Record,
    runtime::{
        context::{Context, Definition},
        report::tally::Tally,
    },
    store::{
        set_aside::{
            row::{AsideRow, Change, State},
            waiting,
        },
        sharing,
    },
};

/// Tries `records` once. If they are set aside, `row` is the first one's and `behind` has the others'.
pub(crate) async fn attempt(
    context: &Context,
    records: &[Arc<Record>],
    row: &mut Option<AsideRow>,
    behind: &[AsideRow],
) -> Result<Tally, Error> {
    let mut messages = Vec::with_capacity(records.len());
    for (place, record) in records.iter().enumerate() {
        let row = place
            .checked_sub(1)
            .map_or(row.as_ref(), |at| behind.get(at));
        messages.push(context.identify(record, row).await?);
    }
    let handler = match &*context.handler {
        Handler::InTransaction(handler) => handler,
        Handler::AtMostOnce(effect) => {
            return at_most_once::attempt(context, effect, messages, row).await;
        }
    };
    let (store, row) = (&context.store, row.as_ref());
    let rows = || row.into_iter().chain(behind);
    if !behind.is_empty()
        && rows()
            .zip(&messages)
            .any(|(row, message)| row.id != *message.stored_id())
    {
        return Err(Error::new(
            ErrorKind::Conflict,
            "a message whose id has changed must be claimed alone",
        ));
    }
    let seqs: Vec<_> = rows().map(|row| Some(row.seq)).collect();
    let (config, known) = (&context.config, context.known().await?);
    let call = Call {
        store,
        handler,
        salt: &known.salt,
        is_batch: !config.in_turn,
    };
    let custom_settings = match config.in_turn && messages.len() > 1 {
        true => Some(context.sharing.custom_settings(store).await?),
        false => None,
    };
    store
        .handler_transaction(async move |tx, limits| {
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
                    Some(reset) => Box::pin(call.in_turn(tx, &new, reset, &context.sharing)),
                    None => Box::pin(call.once(tx, &new)),
                };
                let handled = supervise(context.name(), config.handler_timeout, &new, handling);
                handled.await.map_err(Failure::into_error)?;
                tally.processed = new.len();
            }
            Ok(tally)
        })
        .await
}

/// Commits a message's claim with a row that keeps it whole, unless it was handled meanwhile.
pub(crate) async fn set_aside(
    context: &Context,
    record: &Arc<Record>,
    row: Option<&AsideRow>,
    attempts_made: u32,
    error: &str,
) -> Result<Tally, Error> {
    let (store, holds) = (&context.store, context.config.hold_keys);
    let change = Change {
        state: State::Failed,
        holds,
        attempts_made: attempts_made.min(1 << 20).cast_signed(),
        token: None,
        busy_for: None,
        error,
    };
    let message = match context.identify(record, row).await {
        Err(error) if error.kind() != ErrorKind::Rejected => return Err(error),
        found => found.ok(),
    };
    store
        .transaction(async move |tx| {
            let row = match row {
                Some(row)
                    if waiting::lock_if_runnable(store, tx, row, Limits::default()).await? =>
                {
                    if let Some(message) = message {
                        waiting::reidentify(store, tx, row, &row.id, &message).await?;
                    }
                    row.clone()
                }
                Some(_) => return Ok(Tally::default()),
                None => {
                    let mut message = [message.unwrap_or_else(|| Message {
                        id: record.position_id(),
                        ..Message::of(record.clone())
                    })];
                    let mut tally = Tally::default();
                    let verdict = claim(context, tx, &mut message, Limits::default()).await?[0];
                    if tally.drops(verdict, &message[0]) {
                        return Ok(tally);
                    }
                    waiting::insert(store, tx, &message[0]).await?
                }
            };
            waiting::change(store, tx, &row, change).await?;
            Ok(Tally {
                failed: 1,
                ..Tally::default()
            })
        })
        .await
}

/// One attempt outside any session, with nothing to follow a failure.
pub(crate) async fn deliver(
    definition: &Definition,
    record: Arc<Record>,
) -> Result<Outcome<()>, Error> {
    let context = Context::new(definition, definition.new_activity(), None);
    let tally = attempt(&context, &[record], &mut None, &[]).await?;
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
