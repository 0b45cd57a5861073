//! A run of failures: what to log, and how long to wait before the next try.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use oncebox_core::Backoff;

use crate::error::Error;

const FIRST_WAIT: Duration = Duration::from_millis(100);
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
    /// Logs the error unless this outage has shown it already, and returns how long to wait, up to `longest`.
    pub(crate) fn note(&mut self, error: &Error, longest: Duration) -> Duration {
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
        outage.failures = outage.failures.saturating_add(1);
        Backoff::new(FIRST_WAIT, longest).after(outage.failures)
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
