//! Deletes the events that Kafka has. Such a batch cannot be claimed anew in a smaller size, so if
//! Postgres finds it too large, it is settled in parts.

use uuid::Uuid;

use super::leader::Leader;
use crate::{fault::Fault, store::LeasedOutbox};

pub(super) async fn settle(
    leader: &Leader,
    outbox: &mut LeasedOutbox<'_>,
    tokens: &[Uuid],
) -> Result<(), Fault> {
    match leader.postgres_steps.time(outbox.settle(tokens, &[])).await {
        Ok(()) => leader.postgres_steps.end_batch(),
        Err(fault) => {
            allow_timeout(leader, fault)?;
            settle_in_parts(leader, outbox, tokens).await?;
        }
    }
    Ok(())
}

pub(super) async fn settle_in_parts(
    leader: &Leader,
    outbox: &mut LeasedOutbox<'_>,
    tokens: &[Uuid],
) -> Result<(), Fault> {
    for &token in tokens {
        loop {
            let part = outbox.settle_part(token, leader.postgres_steps.rows());
            match leader.postgres_steps.time(part).await {
                Ok(true) => break,
                Ok(false) => {
                    leader.postgres_steps.end_batch();
                    leader.health.note_progress();
                }
                Err(fault) => allow_timeout(leader, fault)?,
            }
        }
    }
    Ok(())
}

/// Passes if the server has undone a statement for its time, and a smaller one can follow.
fn allow_timeout(leader: &Leader, fault: Fault) -> Result<(), Fault> {
    match (&fault, leader.postgres_steps.rows()) {
        (Fault::Failed(error), events @ 2..)
            if error.is_too_slow() && error.is_server_timeout() =>
        {
            tracing::warn!(%error, events, "settling fewer events at a time");
            Ok(())
        }
        _ => Err(fault),
    }
}
