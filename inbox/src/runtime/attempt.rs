//! One transaction's worth of work: claim messages and run the handler, or set a message aside.

use std::sync::Arc;

use oncebox_driver::Limits;

use super::{
    at_most_once,
    claim::{admit, claim, identify},
    context::{Context, Definition},
    handler::{Handler, supervise},
    tally::Tally,
};
use crate::{
    error::{Error, ErrorKind},
    failure::Failure,
    message::Message,
    pool::Limiter,
    process::Outcome,
    record::Record,
    store::set_aside::{
        row::{AsideRow, Change, State},
        waiting,
    },
};

/// Tries `records` once. If they are set aside, `row` is the first one's and `behind` has the others'.
pub(super) async fn attempt(
    context: &Context,
    records: &[Arc<Record>],
    row: &mut Option<AsideRow>,
    behind: &[AsideRow],
) -> Result<Tally, Error> {
    let messages = records
        .iter()
        .map(|record| identify(context, record))
        .collect::<Result<Vec<_>, _>>()?;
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
            .any(|(row, message)| row.id != *message.id.stored())
    {
        return Err(Error::new(
            ErrorKind::Conflict,
            "a message whose id has changed must be claimed alone",
        ));
    }
    let seqs: Vec<_> = rows().map(|row| Some(row.seq)).collect();
    // A set-aside message's row is locked first.
    let limiter = row.map_or(Limiter::Claim, |_| Limiter::Begin);
    store
        .handler_transaction(limiter, async move |tx, limits| {
            let (new, mut tally) = admit(context, tx, messages, row, limits).await?;
            if !new.is_empty() {
                if !seqs.is_empty() && waiting::remove(store, Some(tx), &seqs).await? < seqs.len() {
                    return Err(Error::new(
                        ErrorKind::Conflict,
                        "another instance has run part of this batch",
                    ));
                }
                supervise(context.name(), context.config.handler_timeout, &new, || {
                    handler(tx, &new)
                })
                .await
                .map_err(Failure::into_error)?;
                tally.processed = new.len();
            }
            Ok(tally)
        })
        .await
}

/// Commits a message's claim with a row that keeps it whole, unless it was handled meanwhile.
pub(super) async fn set_aside(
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
    store
        .transaction(async move |tx| {
            let row = match row {
                Some(row) if waiting::lock_if_runnable(store, tx, row).await? => {
                    if let Ok(message) = identify(context, record) {
                        waiting::reidentify(store, tx, row, &row.id, &message).await?;
                    }
                    row.clone()
                }
                Some(_) => return Ok(Tally::default()),
                None => {
                    let message = [identify(context, record).unwrap_or_else(|_| Message {
                        id: record.position_id(),
                        ..Message::of(record.clone())
                    })];
                    let mut tally = Tally::default();
                    if tally.drops(claim(context, tx, &message, Limits::default()).await?[0]) {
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
