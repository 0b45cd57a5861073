//! Sets a message aside after its last attempt.

use oncebox_core::Limits;

use super::claim::{claim, identify};
use crate::{
    error::{Error, ErrorKind},
    message::Message,
    runtime::{
        context::Context,
        queue::job::{Entry, Step},
        report::tally::{Tally, announce_set_aside},
    },
    store::set_aside::{
        row::{Change, State},
        waiting,
    },
};

/// Commits a message's claim with a row that keeps it whole, unless it was handled meanwhile.
pub(crate) async fn give_up(
    context: &Context,
    entry: &Entry,
    attempts_made: u32,
    error: &str,
) -> Result<Step, Error> {
    let (store, record) = (&context.store, &entry.record);
    let change = Change {
        state: State::Failed,
        holds: context.config.hold_keys,
        attempts_made: attempts_made.min(1 << 20).cast_signed(),
        token: None,
        busy_for: None,
        error,
    };
    let message = match identify(context, &mut context.identity().await?, entry).await {
        Err(error) if error.kind() != ErrorKind::Rejected => return Err(error),
        found => found.ok(),
    };
    let tally = store
        .transaction(async move |tx| {
            let mut tally = Tally::default();
            let row = if let Some(row) = &entry.row {
                if !waiting::lock_if_runnable(store, tx, row, Limits::default()).await? {
                    return Ok(tally);
                }
                if let Some(message) = message {
                    waiting::reidentify(store, tx, row, &row.id, &message).await?;
                }
                row.clone()
            } else {
                let mut message = [message.unwrap_or_else(|| Message {
                    id: record.position_id(),
                    ..Message::of(record.clone())
                })];
                let verdict = claim(context, tx, &mut message, Limits::default()).await?[0];
                if tally.drops(verdict, &message[0]) {
                    return Ok(tally);
                }
                waiting::insert(store, tx, &message[0]).await?
            };
            waiting::change(store, Some(tx), &row, change).await?;
            tally.failed = 1;
            Ok(tally)
        })
        .await?;
    if tally.failed > 0 {
        announce_set_aside(context, record, error);
    }
    Ok(tally.report(context).await)
}
