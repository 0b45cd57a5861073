//! An application's transactions, and what staging an event adds to them.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use oncebox_outbox::{Event, Outbox};
use tokio::time::Instant;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};
use uuid::Uuid;

use crate::lab::{Bench, Lab};
use crate::sample::{Metric, Sample};
use crate::workload::Workload;

const ORDER: &str = "insert into orders values ($1, 'an order')";
const EVENT: &str = "insert into public.outbox values ($1, $2, $3, $4)";

/// It divides the number of keys, so that each key has one writer and therefore one order.
pub(crate) const WRITERS: u64 = 16;

/// How a transaction records its event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Staging {
    Oncebox,
    /// An insert into Debezium's table, prepared once.
    Prepared,
    /// The same as an unnamed statement, which like `stage` works behind any pooler.
    Unnamed,
}

pub(crate) struct Writer {
    client: Client,
    outbox: Outbox,
    staging: Staging,
    order: Statement,
    event: Statement,
}

impl Writer {
    pub(crate) async fn connect(bench: &Bench, staging: Staging) -> Result<Self> {
        let client = bench.database.connect().await?;
        let (order, event) = (client.prepare(ORDER).await?, client.prepare(EVENT).await?);
        Ok(Self {
            client,
            outbox: Outbox::new(),
            staging,
            order,
            event,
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
        tx.execute(&self.order, &[&(number as i64)]).await?;
        let (key, payload) = (workload.key(number), workload.payload(number));
        if self.staging == Staging::Oncebox {
            self.outbox
                .stage(&tx, Event::new(topic, payload).key(key))
                .await?;
        } else {
            let values: [&(dyn ToSql + Sync); 4] = [&Uuid::now_v7(), &topic, &key, &payload];
            if self.staging == Staging::Prepared {
                tx.execute(&self.event, &values).await?;
            } else {
                let types = [Type::UUID, Type::TEXT, Type::TEXT, Type::BYTEA];
                let typed: Vec<_> = values.into_iter().zip(types).collect();
                tx.execute_typed(EVENT, &typed).await?;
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

    let schema = if staging == Staging::Oncebox {
        "oncebox"
    } else {
        "public"
    };
    let rows = bench
        .number(&format!("select count(*) from {schema}.outbox"))
        .await?;
    ensure!(rows == commits, "{commits} commits left {rows} events");
    lab.clear(bench, &[]).await?;
    Ok(sample)
}
