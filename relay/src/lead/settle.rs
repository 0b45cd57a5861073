//! Deletes the events that Kafka has. Such a batch cannot be claimed anew in a smaller size, so if
//! Postgres finds it too large, it is settled in parts.

use uuid::Uuid;

use super::Leader;
use crate::{fault::Fault, store::Ledger};

impl Leader {
    pub(super) async fn settle(
        &self,
        ledger: &mut Ledger<'_>,
        tokens: &[Uuid],
    ) -> Result<(), Fault> {
        match self.postgres_steps.time(ledger.settle(tokens, &[])).await {
            Ok(()) => self.postgres_steps.end_batch(),
            Err(fault) => {
                self.bear_timeout(fault)?;
                self.settle_in_parts(ledger, tokens).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn settle_in_parts(
        &self,
        ledger: &mut Ledger<'_>,
        tokens: &[Uuid],
    ) -> Result<(), Fault> {
        for &token in tokens {
            loop {
                let part = ledger.settle_part(token, self.postgres_steps.rows());
                match self.postgres_steps.time(part).await {
                    Ok(true) => break,
                    Ok(false) => {
                        self.postgres_steps.end_batch();
                        self.health.note_progress();
                    }
                    Err(fault) => self.bear_timeout(fault)?,
                }
            }
        }
        Ok(())
    }

    /// Passes if the server has undone a statement for its time, and a smaller one can follow.
    fn bear_timeout(&self, fault: Fault) -> Result<(), Fault> {
        match (&fault, self.postgres_steps.rows()) {
            (Fault::Failed(error), events @ 2..)
                if error.is_too_slow() && error.is_server_timeout() =>
            {
                tracing::warn!(%error, events, "settling fewer events at a time");
                Ok(())
            }
            _ => Err(fault),
        }
    }
}
