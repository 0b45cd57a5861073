//! Makes each step smaller until it fits into the time that Postgres or Kafka allows it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{config::DEFAULT_BATCH_EVENTS, fault::Fault};

/// This many leave one event of the largest batch that can be configured.
const MAX_HALVINGS: u32 = 20;

/// So many quick batches must pass before the size that did not fit is tried again.
const PROOFS: u32 = 8;

/// How often to halve a step for the sake of one server.
#[derive(Default)]
pub(super) struct StepSize(Mutex<State>);

#[derive(Default)]
struct State {
    halvings: u32,
    /// How long the last step ran that did not fit. The true limit may be unknown to us.
    limit: Duration,
    /// The halvings of that step, and how many quick batches must still pass before it is tried again.
    failed: u32,
    proofs_due: u32,
    /// Of the current batch.
    slowest: Duration,
}

impl StepSize {
    pub(super) fn halvings(&self) -> u32 {
        self.0.lock().halvings
    }

    /// How many rows a statement may read or change, where no setting says.
    pub(super) fn rows(&self) -> u32 {
        halve(DEFAULT_BATCH_EVENTS, self.halvings())
    }

    /// Runs one of the relay's statements, and learns from its time.
    pub(super) async fn time<T>(
        &self,
        statement: impl Future<Output = Result<T, impl Into<Fault>>>,
    ) -> Result<T, Fault> {
        let started = Instant::now();
        let result = statement.await.map_err(Into::into);
        match &result {
            Ok(_) => self.note_time(started.elapsed()),
            Err(Fault::Failed(error)) if error.is_too_slow() => self.shrink(started.elapsed()),
            Err(_) => {}
        }
        result
    }

    pub(super) fn note_time(&self, time: Duration) {
        let mut state = self.0.lock();
        state.slowest = state.slowest.max(time);
    }

    pub(super) fn shrink(&self, limit: Duration) {
        let mut state = self.0.lock();
        *state = State {
            halvings: (state.halvings + 2).min(MAX_HALVINGS),
            limit,
            failed: state.halvings,
            proofs_due: PROOFS,
            slowest: Duration::ZERO,
        };
    }

    /// Doubles the size if all steps of a batch have shown that there is room for it.
    pub(super) fn end_batch(&self) {
        let mut state = self.0.lock();
        if std::mem::take(&mut state.slowest) >= state.limit / 4 {
            return;
        }
        state.proofs_due = state.proofs_due.saturating_sub(1);
        if state.halvings > state.failed + 1 || state.proofs_due == 0 {
            state.halvings = state.halvings.saturating_sub(1);
        }
    }
}

/// A count of rows that is halved this often, and still allows progress.
pub(super) fn halve(rows: u32, halvings: u32) -> u32 {
    (rows >> halvings).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_grows_again_only_while_there_is_room() {
        let (size, ms) = (StepSize::default(), Duration::from_millis);
        size.shrink(ms(400));
        for (time, halvings) in
            [(300, 2), (150, 2)]
                .into_iter()
                .chain([(50, 1); 7])
                .chain([(150, 1), (20, 0), (20, 0)])
        {
            size.note_time(ms(time));
            size.note_time(ms(1));
            size.end_batch();
            assert_eq!(size.halvings(), halvings);
        }
    }
}
