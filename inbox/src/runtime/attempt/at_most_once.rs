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
        blame::decide::{Fault, Next, OUTAGE_BACKOFF, Tries, decide},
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
                waiting::change(store, tx, &row, begun).await?;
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
            persist(context, || waiting::conclude(store, &recorded_row, undone)).await;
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
        let seqs = [Some(recorded_row.seq)];
        persist(context, || waiting::remove(store, None, &seqs)).await;
        tally.processed = 1;
        return Ok(tally);
    };
    // Only the handler's own word counts here: a database error says nothing about the effect.
    let error = Error::wrapping(failure.kind, failure.source);
    let text = error.to_string();
    let (fault, config) = (Fault::Effect(error.kind()), &context.config);
    let next = decide(fault, 1, &mut Tries::default(), config.retry);
    let change = after_failure(begun, next, &text, config.hold_keys);
    persist(context, || waiting::conclude(store, &recorded_row, change)).await;
    match next {
        Next::Outage => {
            *row = Some(recorded_row);
            return Err(error);
        }
        Next::SetAside => tally.failed = 1,
        _ => tally.in_doubt = 1,
    }
    announce_set_aside(context, &message.record, &text);
    Ok(tally)
}

/// What the row of a `begun` effect becomes once that has failed.
fn after_failure<'a>(begun: Change<'a>, next: Next, error: &'a str, hold_keys: bool) -> Change<'a> {
    let ended = Change {
        attempts_made: 0,
        busy_for: None,
        error,
        ..begun
    };
    match next {
        // It stays busy, since this process is about to try again.
        Next::Outage => Change {
            state: State::Waiting,
            attempts_made: -1,
            busy_for: begun.busy_for,
            ..ended
        },
        Next::SetAside => Change {
            state: State::Failed,
            holds: hold_keys,
            ..ended
        },
        _ => Change {
            holds: false,
            ..ended
        },
    }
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
    waiting::conclude(store, row, change).await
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{error::ErrorKind, runtime::blame::decide::RetryPolicy};

    #[test]
    fn an_effect_runs_again_only_if_it_certainly_did_not_happen() {
        let begun = Change {
            state: State::InDoubt,
            holds: true,
            attempts_made: 1,
            token: Some(7),
            busy_for: None,
            error: UNREPORTED,
        };
        let after = |kind| {
            let next = decide(
                Fault::Effect(kind),
                1,
                &mut Tries::default(),
                RetryPolicy::default(),
            );
            let change = after_failure(begun, next, "why", true);
            (
                change.state,
                change.holds,
                begun.attempts_made + change.attempts_made,
            )
        };
        assert_eq!(after(ErrorKind::Unavailable), (State::Waiting, true, 0));
        assert_eq!(after(ErrorKind::Rejected), (State::Failed, true, 1));
        assert_eq!(after(ErrorKind::Handler), (State::InDoubt, false, 1));
    }
}
