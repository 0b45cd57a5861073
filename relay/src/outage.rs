//! A run of failures: what to log, and how long to wait before the next try.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use crate::Error;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// A long outage is mentioned again this often.
const REMINDER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(crate) struct Outage(Option<Ongoing>);

struct Ongoing {
    began: Instant,
    failures: u32,
    logged: HashSet<String>,
    logged_since: Instant,
}

impl Outage {
    /// Logs the error unless this outage has shown it already, and returns how long to wait.
    pub(crate) fn note(&mut self, error: &Error) -> Duration {
        let now = Instant::now();
        let outage = self.0.get_or_insert_with(|| Ongoing {
            began: now,
            failures: 0,
            logged: HashSet::new(),
            logged_since: now,
        });
        if outage.logged_since.elapsed() > REMINDER {
            outage.logged.clear();
            outage.logged_since = now;
        }
        // Numbers in a message are timings and counts, which do not make it news.
        if outage
            .logged
            .insert(error.to_string().replace(|c: char| c.is_ascii_digit(), ""))
        {
            tracing::error!(%error, "cannot publish; will keep trying");
        }
        let wait = (FIRST_WAIT * (1 << outage.failures.min(8))).min(LONGEST_WAIT);
        outage.failures += 1;
        jitter(wait)
    }

    pub(crate) fn duration(&self) -> Duration {
        self.0
            .as_ref()
            .map_or(Duration::ZERO, |outage| outage.began.elapsed())
    }

    pub(crate) fn end(&mut self) {
        if let Some(outage) = self.0.take() {
            tracing::info!(seconds = outage.began.elapsed().as_secs(), "working again");
        }
    }
}

/// Between half of `wait` and all of it, so that relays do not retry in step.
pub(crate) fn jitter(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + fastrand::f64() / 2.0)
}
