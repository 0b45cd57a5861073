//! Effects outside Postgres that must never happen twice.
//!
//! The message is committed as in doubt before the effect begins, and only a known outcome changes
//! that. The row holds its key while the effect runs, so that no other instance overtakes it.

use oncebox_core::Limits;

use super::{
    claim::admit,
    handler::{Effect, supervise},
};
use crate::{
    error::Error,
    message::Message,
    runtime::{
        blame::decide::{OUTAGE_BACKOFF, after_effect},
        context::Context,
        report::tally::{Tally, announce_set_aside},
    },
    store::{
        handle::SessionStore,
        set_aside::{
            row::{AsideRow, Change, State},
            waiting,
        },
    },
};

const UNREPORTED: &str =
    "the effect was begun, and its consumer stopped before recording the outcome";

pub(crate) async fn attempt(
    context: &Context,
    effect: &Effect,
    message: Vec<Message>,
    row: &mut Option<AsideRow>,
) -> Result<Tally, Error> {
    let store = &context.store;
    let begun = Change {
        state: State::InDoubt,
        holds: true,
        attempts_made: 1,
        token: Some(fastrand::i64(..)),
        busy_for: Some(store.timeout()),
        error: UNREPORTED,
    };
    let (known_row, mut recorded) = (row.as_ref(), None);
    let recording = &mut recorded;
    let committed = store
        .transaction(async move |tx| {
            let (mut new, tally) =
                admit(context, tx, message, known_row, Limits::default()).await?;
            if let Some(message) = new.pop() {
                let row = match known_row {
                    Some(row) => {
                        let id = message.stored_id().into_owned();
                        waiting::reidentify(store, tx, row, &id, &message).await?;
                        AsideRow { id, seq: row.seq }
                    }
                    None => waiting::insert(store, tx, &message).await?,
                };
                waiting::change(store, Some(tx), &row, begun).await?;
                *recording = Some((message, row));
            }
            Ok(tally)
        })
        .await;
    let Some((message, recorded_row)) = recorded else {
        return committed;
    };
    let mut tally = match committed {
        Ok(tally) => tally,
        // The commit may have happened, but the effect certainly has not.
        Err(error) => {
            let text = error.to_string();
            let undone = Change {
                state: State::Waiting,
                attempts_made: -1,
                busy_for: None,
                error: &text,
                ..begun
            };
            persist(context, || waiting::await_attempt(store, begun.token)).await;
            persist(context, || {
                waiting::change(store, None, &recorded_row, undone)
            })
            .await;
            return Err(error);
        }
    };

    let Err(failure) = supervise(
        context.name(),
        context.config.handler_timeout,
        std::slice::from_ref(&message),
        Box::pin(async { effect(&message).await }),
    )
    .await
    else {
        let seqs = [recorded_row.seq];
        persist(context, || waiting::remove(store, None, &seqs)).await;
        tally.processed = 1;
        return Ok(tally);
    };
    // Only the handler's own word counts here: a database error says nothing about the effect.
    let error = Error::wrapping(failure.kind, failure.source);
    let text = error.to_string();
    let change = after_effect(begun, error.kind(), &text, context.config.hold_keys);
    persist(context, || {
        waiting::change(store, None, &recorded_row, change)
    })
    .await;
    match change.state {
        State::Waiting => {
            *row = Some(recorded_row);
            return Err(error);
        }
        State::Failed => tally.failed = 1,
        State::InDoubt => tally.in_doubt = 1,
    }
    announce_set_aside(context, &message.record, &text);
    Ok(tally)
}

/// Lets a lane go on past an attempt whose consumer died. The message stays in doubt.
pub(crate) async fn release_abandoned(
    store: &SessionStore,
    row: &AsideRow,
    token: Option<i64>,
) -> Result<(), Error> {
    let change = Change {
        state: State::InDoubt,
        holds: false,
        attempts_made: 0,
        token,
        busy_for: None,
        error: UNREPORTED,
    };
    waiting::change(store, None, row, change).await
}

/// Only this process knows the outcome, so it waits out an outage to record it.
async fn persist<T, F: Future<Output = Result<T, Error>>>(
    context: &Context,
    write: impl Fn() -> F,
) {
    for failures in 1.. {
        match write().await {
            Ok(_) => return,
            Err(error) => context.outages.report(&error),
        }
        tokio::time::sleep(OUTAGE_BACKOFF.after(failures)).await;
    }
}
