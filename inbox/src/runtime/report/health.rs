//! Whether a consumer is getting on with its job.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{activity::Activity, state::State};

/// A live view of a consumer, for a readiness probe. Cheap to clone.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<Weak<Activity>>>);

impl Health {
    /// What is wrong, if the consumer is not running, has yet to reach Postgres or join its group, or is stalled.
    ///
    /// One that is behind, retrying or paused is healthy, and set-aside messages do not count.
    /// A restart seldom mends a stall, so do not use this for a liveness probe.
    pub fn problem(&self) -> Option<String> {
        let Some(activity) = self.0.lock().upgrade() else {
            return Some("the consumer is not running".to_owned());
        };
        let verdict = activity.verdict();
        let (seconds, reason) = (verdict.lasted.as_secs(), verdict.reason.unwrap_or_default());
        match verdict.state {
            State::Starting => Some(reason),
            State::Stalled => Some(format!("stalled for {seconds} s: {reason}")),
            _ => None,
        }
    }

    /// Shows `activity` until the result is dropped.
    pub(crate) fn follow(&self, activity: &Arc<Activity>) -> Following<'_> {
        *self.0.lock() = Arc::downgrade(activity);
        Following(self, Arc::downgrade(activity))
    }
}

/// A Kafka thread can keep the activity alive after the consumer has stopped.
pub(crate) struct Following<'a>(&'a Health, Weak<Activity>);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        let mut shown = self.0.0.lock();
        if shown.ptr_eq(&self.1) {
            *shown = Weak::new();
        }
    }
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Health").field(&self.problem()).finish()
    }
}
