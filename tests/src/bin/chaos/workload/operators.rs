//! An operator for each consumer, who keeps asking for reruns.
//!
//! After a failure they repeat the request, and now and then they repeat one that had succeeded, as
//! if their command had been killed. Neither may run anything twice.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use fastrand::Rng;
use oncebox_admin::{Action, Admin, Filter};
use oncebox_harness::TIMEOUT;
use tokio::time::{Instant, sleep, timeout};

use super::Workload;
use crate::bank::{ACCOUNTS, Leg};
use crate::logins;
use crate::rerun::Asked;
use crate::scenario::Scenario;
use crate::service::source;
use crate::stop::{Stop, go_on_at};

const INTERVAL: Duration = Duration::from_secs(3);
const RECENT_MS: i64 = 10_000;
const PATIENCE: Duration = Duration::from_secs(10);

impl Workload<'_> {
    pub(super) async fn operator(&self, leg: Leg, mut random: Rng, mut stop: Stop) {
        // The others have no inbox, or forget requests.
        if !matches!(
            self.system.scenario,
            Scenario::ExactlyOnce | Scenario::AtLeastOnce
        ) {
            return;
        }
        while go_on_at(Instant::now() + INTERVAL, &mut stop).await {
            // Today's command is for today's schema.
            if self.system.runs_release() {
                continue;
            }
            let recently = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64 - RECENT_MS;
            let (key, since_ms) = match leg {
                Leg::Debit => (Some(random.i32(0..ACCOUNTS)), None),
                Leg::Credit => (random.bool().then_some(0), Some(recently)),
            };
            let repeats = random.u8(..3) == 0;
            if self
                .rerun(leg, key, since_ms, repeats, &stop)
                .await
                .is_none()
            {
                return;
            }
        }
    }

    async fn rerun(
        &self,
        leg: Leg,
        key: Option<i32>,
        since_ms: Option<i64>,
        repeats: bool,
        stop: &Stop,
    ) -> Option<()> {
        let (consumer, is_credit) = (source(leg).0, leg == Leg::Credit);
        let request = key
            .iter()
            .map(i32::to_string)
            .fold(Filter::default().consumer(consumer), Filter::key);
        let since = since_ms.map(|ms| UNIX_EPOCH + Duration::from_millis(ms.unsigned_abs()));
        let request = since.into_iter().fold(request, Filter::since);
        let booked = self.insist(stop, async |_| {
            let client = self.system.database().connect().await?;
            let booked = "select transfer from entries where is_credit = $1";
            let rows = client.query(booked, &[&is_credit]).await?;
            Ok(rows.iter().map(|row| row.get(0)).collect())
        });
        let booked = booked.await?;
        let begin = async |admin: &Admin| {
            let outcome = admin.act(Action::REPROCESS, request.clone(), drop).await?;
            Ok(anyhow::Context::context(outcome.rerun, "no rerun was begun")?.id)
        };
        let id = self.insist(stop, begin).await?;
        let asked = Asked {
            id,
            is_credit,
            key,
            since_ms,
            booked,
        };
        self.testify(|testimony| testimony.reruns.push(asked));
        let finished = async |admin: &Admin| {
            ensure!(admin.rerun(consumer, id).await?.is_finished());
            Ok(())
        };
        self.insist(stop, finished).await?;
        if repeats {
            self.insist(stop, begin).await?;
        }
        let acknowledge = async |admin: &Admin| Ok(admin.acknowledge_rerun(consumer, id).await?);
        self.insist(stop, acknowledge).await
    }

    /// Tries until it works, on whichever server is the primary. It gives up long after the faults have ended.
    async fn insist<T>(&self, stop: &Stop, work: impl AsyncFn(&Admin) -> Result<T>) -> Option<T> {
        let mut deadline = None;
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let url = logins::log_in(&self.system.database(), logins::OPERATOR).url();
            let attempt = async { work(&Admin::builder(&url).build()?).await };
            if let Ok(Ok(value)) = timeout(PATIENCE, attempt).await {
                return Some(value);
            }
            if *stop.borrow() {
                deadline.get_or_insert(Instant::now() + 2 * TIMEOUT);
            }
            sleep(Duration::from_secs(1)).await;
        }
        None
    }
}
