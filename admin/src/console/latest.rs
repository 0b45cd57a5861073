//! The latest result of slow work, which runs in the background when a visitor asks for it.

use std::time::{Duration, Instant};

use tokio::{sync::watch, time::timeout};

#[derive(Clone)]
pub(super) struct Latest<T>(watch::Sender<Findings<T>>);

#[derive(Clone)]
pub(super) struct Findings<T> {
    pub(super) last: Option<T>,
    pub(super) is_running: bool,
    rest_until: Instant,
}

impl<T: Clone + Send + Sync + 'static> Latest<T> {
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(Findings {
            last: None,
            is_running: false,
            rest_until: Instant::now(),
        }))
    }

    /// Begins `work` unless a run is under way or recent, and waits up to `longest` for the run to end.
    /// `work` returns its result, and for how long that counts as recent.
    pub(super) async fn look(
        &self,
        longest: Duration,
        work: impl Future<Output = (T, Duration)> + Send + 'static,
    ) -> Findings<T> {
        let begins = self.0.send_if_modified(|findings| {
            let begins = !findings.is_running && findings.rest_until <= Instant::now();
            findings.is_running |= begins;
            begins
        });
        if begins {
            let findings = self.0.clone();
            tokio::spawn(async move {
                let (result, rest) = work.await;
                findings.send_replace(Findings {
                    last: Some(result),
                    is_running: false,
                    rest_until: Instant::now() + rest,
                });
            });
        }
        let mut findings = self.0.subscribe();
        drop(timeout(longest, findings.wait_for(|findings| !findings.is_running)).await);
        self.0.borrow().clone()
    }
}
