//! An application's transactions, and what staging an event adds to them.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use deadpool_postgres::{ClientWrapper, Object};
use futures_util::future::try_join_all;
use oncebox_outbox::{Event, Outbox};
use tokio::time::Instant;
use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

use crate::lab::{Bench, Lab};
use crate::sample::{Metric, Sample};
use crate::workload::Workload;

const ORDER: &str = "insert into orders values ($1, 'an order')";
const EVENT: &str = "insert into public.outbox values ($1, $2, $3, $4)";

/// It divides the number of keys, so that each key has one writer and therefore one order.
pub(crate) const WRITERS: u64 = 16;

pub(crate) const TIMER_DELAY: Duration = Duration::from_secs(1);

/// How a transaction records its event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Staging {
    /// On a connection that caches statements.
    Oncebox,
    /// On one that does not, as behind an old pooler.
    OnceboxUnnamed,
    /// As a named timer, due in [`TIMER_DELAY`].
    Timer,
    /// An insert into Debezium's table, prepared once.
    Prepared,
    /// The same as an unnamed statement.
    Unnamed,
}

pub(crate) struct Writer {
    client: ClientWrapper,
    outbox: Outbox,
    staging: Staging,
}

impl Writer {
    pub(crate) async fn connect(bench: &Bench, staging: Staging) -> Result<Self> {
        Ok(Self {
            client: Object::take(bench.database.pool(1).get().await?),
            outbox: Outbox::new(),
            staging,
        })
    }

    /// Commits one business write and one event.
    pub(crate) async fn commit(
        &mut self,
        workload: &Workload,
        topic: &str,
        number: u64,
    ) -> Result<()> {
        let tx = self.client.transaction().await?;
        tx.execute(&tx.prepare_cached(ORDER).await?, &[&(number as i64)])
            .await?;
        let (key, payload) = (workload.key(number), workload.payload(number));
        match self.staging {
            Staging::Oncebox => {
                self.outbox
                    .stage(&tx, Event::new(topic, payload).key(key))
                    .await?;
            }
            Staging::OnceboxUnnamed => {
                self.outbox
                    .stage(&*tx, Event::new(topic, payload).key(key))
                    .await?;
            }
            Staging::Timer => {
                let event = Event::new(topic, payload).key(key);
                let timer = event.at(SystemTime::now() + TIMER_DELAY);
                self.outbox
                    .schedule(&tx, timer.name(format!("order/{number}")))
                    .await?;
            }
            Staging::Prepared => {
                let statement = tx.prepare_cached(EVENT).await?;
                tx.execute(&statement, &[&Uuid::now_v7(), &topic, &key, &payload])
                    .await?;
            }
            Staging::Unnamed => {
                let values: [(&(dyn ToSql + Sync), _); 4] = [
                    (&Uuid::now_v7(), Type::UUID),
                    (&topic, Type::TEXT),
                    (&key, Type::TEXT),
                    (&payload, Type::BYTEA),
                ];
                tx.execute_typed(EVENT, &values).await?;
            }
        }
        Ok(tx.commit().await?)
    }
}

/// Commits as fast as the writers can, with nothing publishing.
pub(crate) async fn flat_out(lab: &Lab, staging: Staging, duration: Duration) -> Result<Sample> {
    let bench = lab.bench().await?;
    let writers = try_join_all((0..WRITERS).map(|_| Writer::connect(&bench, staging))).await?;
    bench.checkpoint().await?;
    let (wal_before, start) = (bench.wal().await?, Instant::now());
    let tasks = (0..).zip(writers).map(|(first, mut writer)| {
        tokio::spawn(async move {
            let (workload, mut commits) = (Workload::new(u64::MAX), 0);
            while start.elapsed() < duration {
                writer
                    .commit(&workload, "orders", first + commits * WRITERS)
                    .await?;
                commits += 1;
            }
            anyhow::Ok(commits)
        })
    });
    let commits = try_join_all(tasks)
        .await?
        .into_iter()
        .sum::<Result<u64>>()? as f64;
    let sample = Sample::from([
        (Metric::Rate, commits / start.elapsed().as_secs_f64()),
        (
            Metric::WalPerEvent,
            (bench.wal().await? - wal_before) / commits,
        ),
    ]);

    let table = match staging {
        Staging::Oncebox | Staging::OnceboxUnnamed => "oncebox.outbox",
        Staging::Timer => "oncebox.outbox_timer",
        Staging::Prepared | Staging::Unnamed => "public.outbox",
    };
    let rows = bench
        .number(&format!("select count(*) from {table}"))
        .await?;
    ensure!(rows == commits, "{commits} commits left {rows} events");
    lab.clear(bench, &[]).await?;
    Ok(sample)
}
