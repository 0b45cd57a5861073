//! Tells Postgres how this instance is doing, and learns there what operators want of it.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use oncebox_core::{DatabaseError, SqlClass};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use uuid::Uuid;

use super::{
    activity::{Activity, Backlog, Trouble},
    state::State,
};
use crate::{
    error::Error,
    runtime::context::Definition,
    store::reports::{self, Instance, Report, Requests},
};

/// How soon a pause, a rerun or a new state is noticed.
const TICK: Duration = Duration::from_secs(1);
/// Operators take an instance for gone once it has missed four of these.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
/// Each refusal is a line in the server's log, and costs the pool a connection.
const WITHOUT_GRANTS_INTERVAL: Duration = Duration::from_secs(60);
const LAST_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Reporter<'a> {
    definition: &'a Definition,
    activity: &'a Activity,
    instance: Instance,
    /// The state and the backlog in the last report, and when that was.
    written: Option<(State, Backlog, Instant)>,
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(definition: &'a Definition, activity: &'a Activity) -> Self {
        let (config, host) = (&definition.config, gethostname::gethostname());
        let instance = Instance {
            id: Uuid::new_v4(),
            host: format!("{} (pid {})", host.display(), std::process::id()),
            topics: config.topics.clone(),
            id_source: config.ids.spelling(),
            window: config.window,
            at_most_once: definition.handler.is_at_most_once(),
        };
        Self {
            definition,
            activity,
            instance,
            written: None,
        }
    }

    pub(crate) async fn keep_reporting(&mut self) -> ! {
        let mut has_warned = false;
        loop {
            let mut rest = TICK;
            match self.exchange().await {
                Ok(requests) => self.follow(&requests, true),
                Err(error) if is_refused(&error) => {
                    self.follow(&Requests::default(), false);
                    if !std::mem::replace(&mut has_warned, true) {
                        self.warn_of_grants(&error);
                    }
                    rest = WITHOUT_GRANTS_INTERVAL;
                }
                Err(error) => self.activity.note(Trouble::Postgres, error),
            }
            sleep(rest).await;
        }
    }

    /// Tells operators at once that the instance has stopped, and why.
    pub(crate) async fn sign_off(&self, error: Option<&Error>) {
        if self.written.is_none() {
            return;
        }
        let reason = error.map_or("it was shut down".into(), |e| format!("it stopped: {e}"));
        let report = Report {
            partitions: &[],
            lag: None,
            oldest: None,
            state: "gone",
            lasted: Duration::ZERO,
            reason: Some(&reason),
        };
        let write = reports::write(&self.definition.store, &self.instance, report);
        // Otherwise its silence says the same a little later.
        let _ = timeout(LAST_REPORT_TIMEOUT, write).await;
    }

    /// The report comes first. So either a pause finds this instance and waits for it, or the
    /// instance finds the pause before it has run anything.
    async fn exchange(&mut self) -> Result<Requests, Error> {
        let (verdict, backlog) = (self.activity.verdict(), self.activity.backlog());
        let is_current = self.written.as_ref().is_some_and(|(state, last, at)| {
            (*state, &last.partitions, last.is_whole)
                == (verdict.state, &backlog.partitions, backlog.is_whole)
                && at.elapsed() < REPORT_INTERVAL
        });
        if !is_current {
            let report = Report {
                partitions: &backlog.partitions,
                lag: backlog.known_lag(),
                oldest: backlog.oldest,
                state: verdict.state.name(),
                lasted: verdict.lasted,
                reason: verdict.reason.as_deref(),
            };
            reports::write(&self.definition.store, &self.instance, report).await?;
            self.written = Some((verdict.state, backlog, Instant::now()));
        }
        reports::read_requests(&self.definition.store).await
    }

    fn follow(&self, requests: &Requests, can_report: bool) {
        let (activity, consumer) = (self.activity, &self.definition.store.config.name);
        activity.clear(Trouble::Postgres);
        activity.can_report.store(can_report, Relaxed);
        activity.has_reruns.store(requests.reruns, Relaxed);
        match (activity.gate.set(requests.pause), requests.pause) {
            (None | Some(false), true) => warn!(%consumer, "an operator has paused the consumer"),
            (Some(true), false) => info!(%consumer, "the consumer is no longer paused"),
            _ => {}
        }
    }

    fn warn_of_grants(&self, error: &Error) {
        let config = &self.definition.store.config;
        let command = config.schema.command("check --access inbox --role ROLE");
        warn!(
            consumer = %config.name, %error,
            "the consumer lacks the grants to report: it goes on working, but shows as gone, and \
             follows neither `pause` nor `reprocess`; `{command}` prints the fix"
        );
    }
}

fn is_refused(error: &Error) -> bool {
    error.downcast_ref().and_then(DatabaseError::class) == Some(SqlClass::NoPrivilege)
}
