//! One look at each outbox of a fleet, with the worst first. These structs are also the JSON of `status --outboxes`.

#![allow(missing_docs, reason = "only the `oncebox` command uses these")]

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use serde::Serialize;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    admin::Admin,
    status::{Status, concerns::Tone, judge},
    words::{number, shortened},
};

/// Each takes a connection, and they may all be on one server.
const AT_ONCE: usize = 16;
const LIMIT: Duration = Duration::from_secs(10);

/// A fleet's outboxes by name, or why the settings of one cannot be had.
#[derive(Default)]
pub struct Listing {
    pub fleet: String,
    pub outboxes: BTreeMap<String, Result<Admin, String>>,
}

#[derive(Serialize)]
pub struct FleetStatus {
    pub fleet: String,
    pub outboxes: Vec<OutboxStatus>,
}

#[derive(Serialize)]
pub struct OutboxStatus {
    pub name: String,
    /// `failing`, `warning` or `ok`.
    pub state: &'static str,
    /// The worst, if there are several.
    pub problem: Option<String>,
    /// `None` if it could not be read.
    pub status: Option<Status>,
    #[serde(skip)]
    pub(super) tone: Tone,
}

impl FleetStatus {
    pub async fn read(listing: &Listing) -> Self {
        let (mut reading, mut outboxes) = (JoinSet::new(), Vec::new());
        for (name, admin) in &listing.outboxes {
            if reading.len() == AT_ONCE {
                outboxes.extend(reading.join_next().await.and_then(Result::ok));
            }
            reading.spawn(OutboxStatus::read(name.clone(), admin.clone()));
        }
        outboxes.extend(reading.join_all().await);
        outboxes.sort_by_cached_key(|outbox| (Reverse(outbox.tone), outbox.name.clone()));
        Self {
            fleet: listing.fleet.clone(),
            outboxes,
        }
    }

    pub fn summary(&self) -> String {
        let with = |state| {
            number(
                self.outboxes
                    .iter()
                    .filter(|outbox| outbox.state == state)
                    .count(),
            )
        };
        format!(
            "The fleet {}: {} failing, {} with a warning, {} ok.",
            self.fleet,
            with("failing"),
            with("warning"),
            with("ok")
        )
    }
}

impl OutboxStatus {
    async fn read(name: String, admin: Result<Admin, String>) -> Self {
        // Advice leaves `--schema` out, since beside the fleet's file it would apply to other outboxes too.
        let flag = admin
            .as_ref()
            .ok()
            .map(|admin| format!(" --schema {}`", admin.schema()));
        let without_flag = |advice: String| match &flag {
            Some(flag) => advice.replace(flag, "`"),
            None => advice,
        };
        let read = async {
            let admin = admin?
                .apart()
                .map_err(|error| error.to_string())?
                .with_query_timeout(LIMIT);
            let status = timeout(LIMIT * 2, admin.status())
                .await
                .map_err(|_| "Postgres does not answer")?;
            let mut status = status.map_err(|error| error.to_string())?;
            // The fleet should lead every outbox on its list, even one that was never used.
            status.problems = judge::all(&status, true, admin.schema());
            Ok::<_, String>(status)
        };
        let status = read.await;
        let (tone, problem) = match status.as_ref().map(|status| status.problems.first()) {
            Ok(Some(worst)) if worst.tone > Tone::Plain => {
                let cause = worst
                    .detail
                    .iter()
                    .map(|text| format!(" Cause: {}", shortened(text, 400)));
                (
                    worst.tone,
                    Some(worst.sentence.clone() + &String::from_iter(cause)),
                )
            }
            Ok(_) => (Tone::Good, None),
            Err(problem) => (Tone::Bad, Some(problem.clone())),
        };
        Self {
            name,
            state: tone.into(),
            problem: problem.map(without_flag),
            status: status.ok(),
            tone,
        }
    }

    pub fn pending(&self) -> Option<i64> {
        Some(self.status.as_ref()?.backlog().0)
    }

    /// The host and the process.
    pub fn leader(&self) -> Option<&str> {
        self.status
            .as_ref()?
            .relay
            .leader
            .as_ref()?
            .split(" of the fleet ")
            .next()
    }
}
