//! Effects outside Postgres that must never happen twice.
//!
//! The message is committed as in doubt before the effect begins, and only a known outcome changes
//! that. The row holds its key while the effect runs, so that no other instance overtakes it.

use super::{
    attempt::Tally,
    engine::Engine,
    handler::Effect,
    retry::outage_wait,
    set_aside::{AsideRow, Change},
};
use crate::{Error, ErrorKind, Message};

const UNREPORTED: &str =
    "the effect was begun, and its consumer stopped before recording the outcome";

impl Engine {
    pub(super) async fn attempt_at_most_once(
        &self,
        effect: &Effect,
        message: Vec<Message>,
        row: &mut Option<AsideRow>,
    ) -> Result<Tally, Error> {
        let busy_for = Some(self.settings().patience());
        let begun = Change {
            state: "in_doubt",
            holds: true,
            attempts_made: 1,
            token: Some(fastrand::i64(..)),
            busy_for,
            error: UNREPORTED,
        };
        let (known_row, mut recorded) = (row.as_ref(), None);
        let recording = &mut recorded;
        let committed = self
            .transaction(async move |tx| {
                let (mut new, tally) = self.admit(tx, message, known_row).await?;
                if let Some(message) = new.pop() {
                    let row = match known_row {
                        Some(row) => {
                            let id = message.id.stored().into_owned();
                            self.reidentify(tx, row, &id, &message).await?;
                            AsideRow { id, seq: row.seq }
                        }
                        None => self.insert_waiting(tx, &message).await?,
                    };
                    self.change(tx, &row, begun).await?;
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
                    state: "waiting",
                    attempts_made: -1,
                    busy_for: None,
                    error: &text,
                    ..begun
                };
                self.persist(|| self.await_attempt(begun.token)).await;
                self.persist(|| self.conclude(&recorded_row, undone)).await;
                return Err(error);
            }
        };

        let Err(failure) = self
            .supervise(std::slice::from_ref(&message), || effect(&message))
            .await
        else {
            let seqs = [Some(recorded_row.seq)];
            self.persist(|| self.remove(None, &seqs)).await;
            tally.processed = 1;
            return Ok(tally);
        };
        // Only the handler's own word counts here: a database error says nothing about the effect.
        let error = Error::wrapping(failure.kind, failure.source);
        let text = error.to_string();
        let ended = Change {
            attempts_made: 0,
            busy_for: None,
            error: &text,
            ..begun
        };
        let change = match error.kind() {
            ErrorKind::Unavailable => Change {
                state: "waiting",
                attempts_made: -1,
                busy_for,
                ..ended
            },
            ErrorKind::Rejected => Change {
                state: "failed",
                holds: self.settings().hold_keys,
                ..ended
            },
            _ => Change {
                holds: false,
                ..ended
            },
        };
        self.persist(|| self.conclude(&recorded_row, change)).await;
        match error.kind() {
            ErrorKind::Unavailable => {
                *row = Some(recorded_row);
                return Err(error);
            }
            ErrorKind::Rejected => tally.failed = 1,
            _ => tally.in_doubt = 1,
        }
        self.announce_set_aside(&message.record, &text);
        Ok(tally)
    }

    /// Lets a lane go on past an attempt whose consumer died. The message stays in doubt.
    pub(super) async fn release_abandoned(
        &self,
        row: &AsideRow,
        token: Option<i64>,
    ) -> Result<(), Error> {
        let change = Change {
            state: "in_doubt",
            holds: false,
            attempts_made: 0,
            token,
            busy_for: None,
            error: UNREPORTED,
        };
        self.conclude(row, change).await
    }

    /// Only this process knows the outcome, so it waits out an outage to record it.
    async fn persist<T, F: Future<Output = Result<T, Error>>>(&self, write: impl Fn() -> F) {
        for failures in 1.. {
            match write().await {
                Ok(_) => return,
                Err(error) => self.report_outage(&error),
            }
            tokio::time::sleep(outage_wait(failures)).await;
        }
    }
}
