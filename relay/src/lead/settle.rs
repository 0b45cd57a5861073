//! Knows what became of the batches that were sent, and deletes the events that Kafka has. Such a
//! batch cannot be claimed anew in a smaller size, so if Postgres finds it too large, it is settled in parts.

use std::sync::Arc;

use uuid::Uuid;

use super::step_size::StepSize;
use crate::{fault::Fault, health::Health, store::LeasedOutbox};

pub(super) struct Settler {
    steps: Arc<StepSize>,
    health: Health,
    /// Batches that Kafka has confirmed and that are not yet settled, oldest first.
    published: Vec<Uuid>,
    /// Batches that no marker can name, since the term ended in a refusal before theirs was sent.
    unmarked: Vec<Uuid>,
}

impl Settler {
    pub(super) fn new(steps: Arc<StepSize>, health: Health) -> Self {
        Self {
            steps,
            health,
            published: Vec::new(),
            unmarked: Vec::new(),
        }
    }

    pub(super) fn note_published(&mut self, token: Uuid) {
        self.published.push(token);
    }

    pub(super) fn note_unmarked(&mut self, tokens: &[Uuid]) {
        self.unmarked = tokens.to_vec();
    }

    /// Recovery has settled them.
    pub(super) fn forget_published(&mut self) {
        self.published.clear();
    }

    pub(super) fn published(&self) -> &[Uuid] {
        &self.published
    }

    /// Whether only a marker can tell what became of this batch.
    pub(super) fn needs_marker(&self, token: &Uuid) -> bool {
        !self.unmarked.contains(token) && !self.published.contains(token)
    }

    /// Settles the published batches, and returns how many they were.
    pub(super) async fn settle(&mut self, outbox: &mut LeasedOutbox<'_>) -> Result<usize, Fault> {
        match self.steps.time(outbox.settle(&self.published, &[])).await {
            Ok(()) => self.steps.end_batch(),
            Err(fault) => {
                self.allow_timeout(fault)?;
                self.settle_in_parts(outbox, &self.published).await?;
            }
        }
        Ok(self.published.drain(..).count())
    }

    pub(super) async fn settle_in_parts(
        &self,
        outbox: &mut LeasedOutbox<'_>,
        tokens: &[Uuid],
    ) -> Result<(), Fault> {
        for &token in tokens {
            loop {
                let part = outbox.settle_part(token, self.steps.rows());
                match self.steps.time(part).await {
                    Ok(true) => break,
                    Ok(false) => {
                        self.steps.end_batch();
                        self.health.note_progress();
                    }
                    Err(fault) => self.allow_timeout(fault)?,
                }
            }
        }
        Ok(())
    }

    /// Passes if the server has undone a statement for its time, and a smaller one can follow.
    fn allow_timeout(&self, fault: Fault) -> Result<(), Fault> {
        match (&fault, self.steps.rows()) {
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
