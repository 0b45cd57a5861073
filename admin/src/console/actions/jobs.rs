//! Runs the actions, and remembers the recent ones.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::http::StatusCode;
use oncebox_core::IfSome;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};
use uuid::Uuid;

use super::job::{Confirmation, Job, Stage};
use crate::{
    actions::{action::Action, outcome::Outcome, plan::Plan},
    admin::Admin,
    console::{
        problem::{Problem, Result},
        sampler::Sampler,
        searches::Searches,
    },
};

/// A job that has not ended holds the ids that it has counted.
const MOST_OPEN: usize = 32;
const MOST_REMEMBERED: usize = 500;
const COUNT_LASTS: Duration = Duration::from_secs(15 * 60);
const COUNT_QUERY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Jobs {
    /// Oldest first.
    recent: Mutex<VecDeque<Arc<Job>>>,
    runner: Arc<Runner>,
}

struct Runner {
    /// It keeps the command's long timeout. A commit that waits for a standby cannot be cancelled, so
    /// giving up on it sooner would only leave more backends waiting.
    admin: Admin,
    searches: Searches,
    sampler: Sampler,
    /// Each takes one of the `Admin`'s connections. Bulk actions have their own turn, so that a pause
    /// never waits for a long discard.
    bulk_counts: Semaphore,
    bulk_actions: Semaphore,
    other_actions: Semaphore,
}

impl Jobs {
    pub(crate) fn new(admin: Admin, searches: Searches, sampler: Sampler) -> Self {
        Self {
            recent: Mutex::default(),
            runner: Arc::new(Runner {
                admin,
                searches,
                sampler,
                bulk_counts: Semaphore::new(1),
                bulk_actions: Semaphore::new(1),
                other_actions: Semaphore::new(1),
            }),
        }
    }

    /// Counts, and then runs once it is confirmed. If its id is known, it returns that job instead.
    pub(crate) fn start(&self, job: Job) -> Result<Arc<Job>> {
        let (mut recent, order) = (self.recent.lock(), &job.order);
        if let Some(known) = recent.iter().find(|known| known.id == job.id) {
            let reused = Problem::invalid(
                "this Idempotency-Key was used for another request: give a new one",
            );
            return (known.order == *order)
                .then(|| known.clone())
                .ok_or(reused.with_status(StatusCode::UNPROCESSABLE_ENTITY));
        }
        // A second click on a page's button, while the first is still counted.
        let is_twin = |job: &&Arc<Job>| {
            job.order == *order
                && matches!(job.stage(), Stage::Counting)
                && job.confirmation().is_none()
        };
        if let Some(twin) = recent
            .iter()
            .find(is_twin)
            .filter(|_| job.confirmation().is_none())
        {
            return Ok(twin.clone());
        }
        make_room(&mut recent)?;
        let job = Arc::new(job);
        recent.push_back(job.clone());
        let (runner, running) = (self.runner.clone(), job.clone());
        tokio::spawn(async move { runner.run(&running).await });
        Ok(job)
    }

    pub(crate) fn get(&self, id: Uuid) -> Result<Arc<Job>> {
        let job = self.recent.lock().iter().find(|job| job.id == id).cloned();
        job.ok_or_else(|| {
            Problem::not_found(
                "this console does not know that action: it has been restarted, or another process counted \
                 it. The history shows whether the action ran",
            )
        })
    }

    pub(crate) fn running(&self) -> Vec<Arc<Job>> {
        let is_running = |job: &&Arc<Job>| matches!(job.stage(), Stage::Running);
        self.recent
            .lock()
            .iter()
            .filter(is_running)
            .cloned()
            .collect()
    }
}

fn make_room(recent: &mut VecDeque<Arc<Job>>) -> Result<()> {
    let has_ended = |job: &Arc<Job>| job.stage.borrow().has_ended();
    if recent.iter().filter(|job| !has_ended(job)).count() >= MOST_OPEN {
        let unconfirmed = recent
            .iter()
            .find(|job| matches!(job.stage(), Stage::Counted(_)));
        unconfirmed
            .ok_or_else(|| {
                Problem::busy("too many actions are under way: try again once some have ended")
            })?
            .expire();
    }
    if recent.len() >= MOST_REMEMBERED
        && let Some(oldest) = recent.iter().position(has_ended)
    {
        recent.remove(oldest);
    }
    Ok(())
}

impl Runner {
    async fn count(&self, job: &Job) -> Result<Plan> {
        let _turn = match job.order.is_bulk() {
            true => Some(self.bulk_counts.acquire().await),
            false => None,
        };
        let admin = self.admin.with_query_timeout(COUNT_QUERY_TIMEOUT);
        let (action, fields) = (job.order.action, &job.order.fields);
        if job.confirmation().is_some() {
            return Ok(admin.count(action, fields.filter(1)?).await?);
        } else if !matches!(action, Action::Reprocess { .. }) {
            return Ok(admin.plan(action, fields.filter(1)?, drop).await?);
        }
        // Only a rerun's conditions are typed into a page's form with no search before.
        let mut spellings = fields.spellings();
        spellings.truncate(if fields.flag("dry_run")? {
            1
        } else {
            usize::MAX
        });
        loop {
            let (filter, meter) = (spellings.remove(0).filter(1)?, job.meter());
            let plan = (self.searches)
                .run_forecast(async move |admin| admin.plan(action, filter, meter).await)
                .await;
            if spellings.is_empty() || plan.as_ref().is_ok_and(|plan| !plan.is_empty()) {
                return plan;
            }
        }
    }

    async fn run(&self, job: &Job) {
        let plan = match self.count(job).await {
            Ok(plan) => Arc::new(plan),
            Err(problem) => return drop(job.stage.send_replace(Stage::NotRun(problem))),
        };
        (job.heading).get_or_init(|| (plan.what.clone(), plan.conditions()));
        job.progress.send_replace(None);
        job.stage.send_replace(match job.confirmation() {
            Some(_) => Stage::Running,
            None => Stage::Counted(plan.clone()),
        });
        let mut stage = job.stage.subscribe();
        let decided = stage.wait_for(|stage| !matches!(stage, Stage::Counted(_)));
        drop(timeout(COUNT_LASTS, decided).await);
        job.expire();
        let Some(Confirmation { actor, reason }) = job.confirmation() else {
            return;
        };

        let turns = if job.order.is_bulk() {
            &self.bulk_actions
        } else {
            &self.other_actions
        };
        let _turn = turns.acquire().await;
        let admin = self.admin.acting_as(actor);
        let admin = admin.if_some(reason, |admin, reason| admin.because(reason));
        let outcome = admin.run(&plan, job.meter()).await;
        // Its visitor is shown it. If this fails, the same request resumes it, which is harmless.
        if let (
            Ok(Outcome {
                rerun: Some(rerun), ..
            }),
            Some(name),
        ) = (&outcome, &plan.filter.consumer)
        {
            drop(admin.acknowledge_rerun(name, rerun.id).await);
        }
        self.sampler.note_change();
        let outcome = outcome.map(Box::new).map_err(Problem::from);
        job.stage.send_replace(Stage::Ended(outcome));
    }
}
