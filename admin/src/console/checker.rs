//! Runs `check` in the background, since Kafka can take long to answer.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use oncebox_migrations::Access;
use tokio::sync::Mutex;

use super::{
    latest::{Findings, Latest},
    problem::{Problem, Result},
};
use crate::{
    admin::Admin,
    check::{options::CheckOptions, report::CheckReport},
};

/// A visit soon after a run gets that run's findings.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(10);

type Checked = (SystemTime, Result<CheckReport>);

#[derive(Clone)]
pub(super) struct Checker {
    admin: Admin,
    latest: Latest<Checked>,
    /// Each run has a connection of its own.
    one_at_a_time: Arc<Mutex<()>>,
}

impl Checker {
    pub(super) fn new(admin: Admin) -> Self {
        Self {
            admin,
            latest: Latest::new(),
            one_at_a_time: Arc::default(),
        }
    }

    /// What concerns the console's own logins. They need not be allowed what the relay's are.
    pub(super) fn usual_options(&self) -> CheckOptions {
        let options = CheckOptions::default().access([Access::Operator]);
        options.kafka(self.admin.knows_kafka()).transactions(false)
    }

    /// Begins a run unless the last is recent, and waits up to `longest` for it.
    pub(super) async fn look(&self, longest: Duration) -> Findings<Checked> {
        let checker = self.clone();
        let check = async move {
            let report = checker.run(checker.usual_options()).await;
            ((SystemTime::now(), report), SHORTEST_INTERVAL)
        };
        self.latest.look(longest, check).await
    }

    /// A run goes on to its end even if its caller has gone, and keeps its turn until then.
    pub(super) async fn run(&self, options: CheckOptions) -> Result<CheckReport> {
        let turn = self.one_at_a_time.clone().lock_owned().await;
        let admin = self.admin.clone();
        let report = tokio::spawn(async move {
            let _turn = turn;
            admin.check(options).await
        });
        Ok(report.await.map_err(Problem::busy)??)
    }
}
