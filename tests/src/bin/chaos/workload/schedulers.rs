//! Writers that set timers, and cancel or replace them just as they fall due.
//!
//! They run at `read committed`: above it, a cancel that meets the firing is rightly aborted.

use std::ops::Range;
use std::slice;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use fastrand::Rng;
use oncebox_outbox::{Event, Outbox};
use tokio::time::sleep;
use tokio_postgres::IsolationLevel::ReadCommitted;
use tokio_postgres::{Client, Transaction};
use uuid::Uuid;

use super::Workload;
use crate::stop::Stop;
use crate::timer::{self, TOPIC, Timer};

const KEYS: u8 = 8;
/// Few, so that a name is used again while its last timer may still stand.
const NAMES: u8 = 3;
const ROUND_INTERVAL: Duration = Duration::from_millis(200);
/// One round in this many sets a crowd of timers for one instant.
const CROWD_ODDS: u16 = 200;
/// A timer is sure of its place in the order if its commit was acknowledged this long before its time.
const WELL_BEFORE: Duration = Duration::from_millis(100);
/// Beyond the end of any run.
const MUCH_LATER: Duration = Duration::from_secs(365 * 86_400);

impl Workload<'_> {
    pub(super) async fn scheduler(&self, number: u32, mut random: Rng, stop: Stop) {
        let api = [Api::Rust, Api::Sql][number as usize % 2];
        let round = async |client: &mut Client| {
            self.set_and_forget(client, api, &mut random).await?;
            let name = format!("{number}/{}", random.u8(..NAMES));
            race_the_relay(client, api, &name, &mut random).await
        };
        self.repeat("a scheduler", ROUND_INTERVAL, stop, round)
            .await;
    }

    /// Sets timers that no one touches again.
    async fn set_and_forget(&self, client: &mut Client, api: Api, random: &mut Rng) -> Result<()> {
        let due_at = match random.u8(..20) {
            0 => SystemTime::now() + MUCH_LATER,
            1 => SystemTime::now() - milliseconds(random, 0..60_000),
            _ => SystemTime::now() + milliseconds(random, 0..2000),
        };
        let (count, api) = match random.u16(..CROWD_ODDS) {
            0 => (random.usize(200..3000), Api::Rust),
            _ => (random.usize(1..4), api),
        };
        let timers = Vec::from_iter((0..count).map(|_| new_timer(None, due_at, random)));
        let tx = begin(client).await?;
        api.schedule(&tx, &timers, false).await?;
        if end(tx, random).await? && SystemTime::now() + WELL_BEFORE < due_at {
            let ids = timers.iter().map(|timer| timer.id);
            self.testify(|testimony| testimony.punctual_timers.extend(ids));
        }
        Ok(())
    }
}

/// Sets a timer, and comes back to it at about the moment when the relay does.
async fn race_the_relay(client: &mut Client, api: Api, name: &str, random: &mut Rng) -> Result<()> {
    let soon = |random: &mut Rng| {
        let due_at = SystemTime::now() + milliseconds(random, 20..200);
        new_timer(Some(name), due_at, random)
    };
    let (first, tx) = (soon(random), begin(client).await?);
    api.schedule(&tx, slice::from_ref(&first), false).await?;
    end(tx, random).await?;

    let moment = first.due_at - Duration::from_millis(20) + milliseconds(random, 0..70);
    sleep(moment.duration_since(SystemTime::now()).unwrap_or_default()).await;
    let tx = begin(client).await?;
    match random.u8(..10) {
        0..6 => api.cancel(&tx, name).await?,
        choice => api.schedule(&tx, &[soon(random)], choice == 9).await?,
    }
    end(tx, random).await.map(drop)
}

fn new_timer(name: Option<&str>, due_at: SystemTime, random: &mut Rng) -> Timer {
    Timer {
        id: Uuid::new_v4(),
        name: name.map(str::to_owned),
        key: random.u8(..KEYS).to_string(),
        due_at,
    }
}

async fn begin(client: &mut Client) -> Result<Transaction<'_>> {
    let builder = client.build_transaction().isolation_level(ReadCommitted);
    Ok(builder.start().await?)
}

/// Some transactions stay open past the time of their timers, and some roll back. True if it committed.
async fn end(tx: Transaction<'_>, random: &mut Rng) -> Result<bool> {
    if random.u8(..30) == 0 {
        sleep(milliseconds(random, 100..2000)).await;
    }
    let commits = random.u8(..8) > 0;
    match commits {
        true => tx.commit().await?,
        false => tx.rollback().await?,
    }
    Ok(commits)
}

fn milliseconds(random: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(random.u64(range))
}

/// Each call also logs what it did.
#[derive(Clone, Copy)]
enum Api {
    Rust,
    Sql,
}

impl Api {
    async fn schedule(
        self,
        tx: &Transaction<'_>,
        timers: &[Timer],
        keep_first: bool,
    ) -> Result<()> {
        const SCHEDULE: &str = "
            select oncebox.schedule(
                $1, $2::text, $3::uuid::text, $4, id => $3, name => $5, keep_first => $6)";
        let mut standing: Vec<Uuid> = Vec::new();
        match self {
            Self::Rust => {
                let timers = timers.iter().map(|timer| in_rust(timer, keep_first));
                standing = Outbox::new().schedule_all(tx, timers).await?;
            }
            Self::Sql => {
                for Timer {
                    id,
                    name,
                    key,
                    due_at,
                } in timers
                {
                    let row = tx
                        .query_one(SCHEDULE, &[&TOPIC, key, id, due_at, name, &keep_first])
                        .await?;
                    standing.push(row.get(0));
                }
            }
        }
        // One that gave way to the first stays out of the log, and so must never be published.
        let mut set = timers.to_vec();
        set.retain(|timer| !keep_first || standing.contains(&timer.id));
        timer::log_set(tx, &set).await
    }

    async fn cancel(self, tx: &Transaction<'_>, name: &str) -> Result<()> {
        let won = match self {
            Self::Rust => Outbox::new().cancel(tx, name).await?,
            Self::Sql => tx
                .query_one("select oncebox.cancel($1)", &[&name])
                .await?
                .get(0),
        };
        timer::log_cancel(tx, name, won).await
    }
}

fn in_rust(timer: &Timer, keep_first: bool) -> oncebox_outbox::Timer {
    let event = Event::new(TOPIC, timer.id.to_string()).id(timer.id);
    let unnamed = event.key(timer.key.as_str()).at(timer.due_at);
    match &timer.name {
        Some(name) if keep_first => unnamed.name(name).keep_first(),
        Some(name) => unnamed.name(name),
        None => unnamed,
    }
}
