//! Whether the relay is getting on with its job.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use metrics::Label;
use parking_lot::Mutex;

/// A live view of a relay, for a health check. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Health {
    state: Arc<Mutex<State>>,
    timeout: Duration,
    labels: Vec<Label>,
}

#[derive(Debug, Default)]
struct State {
    leader: bool,
    last_progress: Option<Instant>,
    last_problem: Option<String>,
    /// A problem that progress in between does not excuse.
    alarm: Option<(Instant, &'static str)>,
}

impl Health {
    /// Whether this relay holds the lease.
    pub fn is_leader(&self) -> bool {
        self.state.lock().leader
    }

    /// What is wrong, if the relay has made no progress within its timeout.
    ///
    /// Progress is publishing a batch, finding nothing to publish, or finding that another relay
    /// leads without trouble. So a standby and a paused relay are healthy, and held keys do not count.
    pub fn problem(&self) -> Option<String> {
        let state = self.state.lock();
        if let Some((_, alarm)) = state.alarm.filter(|(until, _)| Instant::now() < *until) {
            return Some(alarm.to_owned());
        }
        let symptom = match state.last_progress.map(|at| at.elapsed()) {
            Some(since) if since <= self.timeout => return None,
            Some(since) => format!("no progress for {} s", since.as_secs()),
            None => "no progress yet".to_owned(),
        };
        Some(match &state.last_problem {
            Some(cause) => format!("{symptom}: {cause}"),
            None => symptom,
        })
    }

    pub(crate) fn new(timeout: Duration, labels: Vec<Label>) -> Self {
        Self {
            state: Arc::default(),
            timeout,
            labels,
        }
    }

    pub(crate) fn set_leader(&self, leader: bool) {
        metrics::gauge!("oncebox_relay_leader", self.labels.iter()).set(u8::from(leader));
        self.state.lock().leader = leader;
    }

    pub(crate) fn note_progress(&self) {
        let mut state = self.state.lock();
        state.last_progress = Some(Instant::now());
        state.last_problem = None;
    }

    pub(crate) fn note_problem(&self, problem: String) {
        self.state.lock().last_problem = Some(problem);
    }

    pub(crate) fn raise_alarm(&self, alarm: &'static str, period: Duration) {
        self.state.lock().alarm = Some((Instant::now() + period, alarm));
    }
}
