//! Runs `check` in the background, since Kafka can take long to answer.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use oncebox_migrations::Access;
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

use super::problem::{Problem, Result};
use crate::{
    admin::Admin,
    check::{options::CheckOptions, report::CheckReport},
};

/// A visit soon after a run gets that run's findings.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(super) struct Findings {
    pub(super) last: Option<(SystemTime, Result<CheckReport>)>,
    pub(super) is_running: bool,
}

#[derive(Clone)]
pub(super) struct Checker {
    admin: Admin,
    findings: watch::Sender<Findings>,
    /// Each run has a connection of its own.
    one_at_a_time: Arc<Mutex<()>>,
}

impl Checker {
    pub(super) fn new(admin: Admin) -> Self {
        Self {
            admin,
            findings: watch::Sender::default(),
            one_at_a_time: Arc::default(),
        }
    }

    /// What concerns the console's own logins. They need not be allowed what the relay's are.
    pub(super) fn usual_options(&self) -> CheckOptions {
        let options = CheckOptions::default().access([Access::Operator]);
        options.kafka(self.admin.knows_kafka()).transactions(false)
    }

    /// Begins a run unless the last is recent, and waits up to `longest` for it.
    pub(super) async fn look(&self, longest: Duration) -> Findings {
        let begins = self.findings.send_if_modified(|findings| {
            let is_recent = |at: &SystemTime| at.elapsed().is_ok_and(|age| age < SHORTEST_INTERVAL);
            let begins = !findings.is_running
                && !findings.last.as_ref().is_some_and(|(at, _)| is_recent(at));
            findings.is_running |= begins;
            begins
        });
        if begins {
            let checker = self.clone();
            tokio::spawn(async move {
                let report = checker.run(checker.usual_options()).await;
                let last = Some((SystemTime::now(), report));
                checker.findings.send_replace(Findings {
                    last,
                    is_running: false,
                });
            });
        }
        let mut findings = self.findings.subscribe();
        drop(timeout(longest, findings.wait_for(|findings| !findings.is_running)).await);
        self.findings.borrow().clone()
    }

    /// A run goes on to its end even if its caller has gone, and keeps its turn until then.
    pub(super) async fn run(&self, options: CheckOptions) -> Result<CheckReport> {
        let (turn, admin) = (
            self.one_at_a_time.clone().lock_owned().await,
            self.admin.clone(),
        );
        let report = tokio::spawn(async move {
            let _turn = turn;
            admin.check(options).await
        });
        Ok(report.await.map_err(Problem::busy)??)
    }
}
