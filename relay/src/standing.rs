//! Whether the relay is making progress: what it tells its health check, its log and its standbys,
//! and how long it waits after a failure.

use std::time::Duration;

use crate::{
    error::Error,
    health::Health,
    outage::Outage,
    store::{Identity, Store},
};

pub(crate) struct Standing {
    pub(crate) identity: Identity,
    pub(crate) health: Health,
    outage: Outage,
    /// Whether the lease row tells the standbys of a problem.
    problem_on_record: bool,
}

impl Standing {
    pub(crate) fn new(identity: Identity, health: Health) -> Self {
        Self {
            identity,
            health,
            outage: Outage::default(),
            problem_on_record: false,
        }
    }

    pub(crate) fn note_lease(&mut self, has_problem: bool) {
        self.problem_on_record = has_problem;
    }

    pub(crate) async fn note_progress(&mut self, store: &Store) -> Result<(), Error> {
        self.end_outage();
        if std::mem::take(&mut self.problem_on_record) {
            store.note_problem(&self.identity, None).await?;
        }
        Ok(())
    }

    /// A standby is doing its job, unless the leader has found that nobody can.
    pub(crate) fn stand_by(&mut self, leaders_problem: Option<String>) {
        match leaders_problem {
            Some(problem) => self.health.note_problem(problem),
            None => self.end_outage(),
        }
    }

    /// Returns how long to wait, up to `longest`.
    pub(crate) fn note_failure(&mut self, error: &Error, longest: Duration) -> Duration {
        self.health.note_problem(error.to_string());
        self.outage.note(error, longest)
    }

    pub(crate) fn failing_for(&self) -> Duration {
        self.outage.duration()
    }

    fn end_outage(&mut self) {
        self.health.note_progress();
        self.outage.end();
    }
}
