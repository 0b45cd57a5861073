//! Runs the actions, and remembers the recent ones.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::http::StatusCode;
use oncebox_core::IfSome;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};
use uuid::Uuid;

use super::{
    job::{Confirmation, Job, Stage},
    order::Order,
    plan::{Plan, Run},
};
use crate::{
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

    /// Counts, and then runs once it is confirmed. If `id` is known, it returns that job instead.
    pub(crate) fn start(
        &self,
        id: Uuid,
        order: Order,
        confirmation: Option<Confirmation>,
    ) -> Result<Arc<Job>> {
        let mut recent = self.recent.lock();
        if let Some(known) = recent.iter().find(|job| job.id == id) {
            let reused = Problem::invalid(
                "this Idempotency-Key was used for another request: give a new one",
            );
            return (known.order == order)
                .then(|| known.clone())
                .ok_or(reused.with_status(StatusCode::UNPROCESSABLE_ENTITY));
        }
        // A second click on a page's button, while the first is still counted.
        let is_twin = |job: &&Arc<Job>| {
            job.order == order
                && matches!(job.stage(), Stage::Counting)
                && job.confirmation().is_none()
        };
        if let Some(twin) = recent
            .iter()
            .find(is_twin)
            .filter(|_| confirmation.is_none())
        {
            return Ok(twin.clone());
        }
        make_room(&mut recent)?;
        let job = Arc::new(Job::new(id, order, confirmation));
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
        let is_running = |job: &&Arc<Job>| matches!(job.stage(), Stage::Running(_));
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
        job.order
            .clone()
            .plan(&admin, &self.searches, &job.meter)
            .await
    }

    async fn run(&self, job: &Job) {
        let Plan { count, work } = match self.count(job).await {
            Ok(plan) => plan,
            Err(problem) => return drop(job.stage.send_replace(Stage::NotRun(problem))),
        };
        job.meter.reset();
        job.stage.send_replace(match job.confirmation() {
            Some(_) => Stage::Running(count.clone()),
            None => Stage::Counted(count.clone()),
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
        let outcome = work(Run {
            admin: admin.if_some(reason.as_ref(), |admin, reason| admin.because(reason)),
            reason: reason.unwrap_or_default(),
            meter: job.meter.clone(),
        });
        let end = match outcome.await {
            Ok(outcome) => Stage::Done(count, outcome),
            Err(error) => Stage::Failed(count, error.into()),
        };
        self.sampler.note_change();
        job.stage.send_replace(end);
    }
}
