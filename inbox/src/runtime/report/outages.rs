//! Where a session reports the trouble that it waits out.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::activity::{Activity, Trouble};
use crate::error::Error;

/// An outage fails every attempt, and one line in this time says as much as all of them.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Outages {
    consumer: Arc<str>,
    activity: Arc<Activity>,
    /// Cancelled when Postgres may have lost some of the session's progress.
    pub(crate) history_changed: CancellationToken,
    logged: Mutex<Option<Instant>>,
}

impl Outages {
    pub(crate) fn new(consumer: Arc<str>, activity: Arc<Activity>) -> Self {
        Self {
            consumer,
            activity,
            history_changed: CancellationToken::new(),
            logged: Mutex::default(),
        }
    }

    pub(crate) fn report(&self, error: &Error) {
        if error.is_server_change() {
            return self.history_changed.cancel();
        }
        self.activity.note(Trouble::Other, error);
        let mut logged = self.logged.lock();
        if logged.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            *logged = Some(Instant::now());
            warn!(consumer = %self.consumer, %error, "waiting for an outage to end");
        }
    }
}
