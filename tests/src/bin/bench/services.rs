//! Measures a service from the rows that it leaves, so that both products meet the same check.

use std::time::Duration;

use anyhow::{Result, ensure};
use oncebox_harness::{Process, TIMEOUT};
use tokio::time::{Instant, sleep};

use crate::drain::produce;
use crate::lab::{Lab, Stream, Warm};
use crate::sample::{Metric, Sample};
use crate::service::{Contender, HANDLERS};
use crate::workload::Workload;

const TABLES: &str = "
    create table processed (id uuid primary key, processed_at timestamptz not null default now());
    alter table orders add placed timestamptz not null default clock_timestamp(), add turn bigserial";
const EMPTY: &str = "truncate orders, processed, public.outbox, oncebox.outbox, oncebox.inbox;
    alter sequence orders_turn_seq restart";
/// From the first twentieth to the last, since partitions neither start nor end together.
const RATE: &str = "select 0.9 * count(*) / extract(epoch from
    percentile_disc(0.95) within group (order by placed) - percentile_disc(0.05) within group (order by placed)) from orders";
/// A JVM needs this long to compile what it runs, while that load takes most of the processor.
const JVM_WARM_UP_SECONDS: u64 = 45;

pub(crate) async fn run(lab: &Lab, contender: Contender, events: u64) -> Result<Sample> {
    let workload = Workload {
        partitions: HANDLERS as i32,
        ..Workload::new(events)
    };
    let mut services = lab.services.lock().await;
    let service = match services.remove(&contender) {
        Some(service) => service,
        None => start(lab, contender, workload).await?,
    };
    let sample = measure(lab, &service, workload).await?;
    services.insert(contender, service);
    Ok(sample)
}

async fn start(lab: &Lab, contender: Contender, workload: Workload) -> Result<Warm> {
    let (bench, topics) = (lab.bench().await?, lab.stream(workload).await?.topics);
    bench.client.batch_execute(TABLES).await?;
    let command = contender.command(
        &bench.database,
        lab.kafka.direct_brokers(),
        &topics[0],
        lab.scale.jvm(),
    );
    let process = Process::spawn("service", command.await?)?.quiet();
    let service = Warm {
        process,
        bench,
        topics,
    };

    let is_java = matches!(
        contender,
        Contender::SpringJpa | Contender::SpringJdbc | Contender::SpringBatches
    );
    let first = Workload {
        events: workload.events.min(1000),
        ..workload
    };
    measure(lab, &service, first).await?;
    let warm_at = Instant::now() + lab.scale.time(JVM_WARM_UP_SECONDS);
    while is_java && Instant::now() < warm_at {
        measure(lab, &service, workload).await?;
    }
    Ok(service)
}

async fn measure(
    lab: &Lab,
    Warm {
        process,
        bench,
        topics,
    }: &Warm,
    workload: Workload,
) -> Result<Sample> {
    let (events, topics) = (workload.events as f64, topics.clone());
    bench.client.batch_execute(EMPTY).await?;
    bench.checkpoint().await?;
    let cpu_before = process.cpu_time()?;
    // The handlers wait for this lock until the whole backlog is in Kafka.
    bench.client.batch_execute("begin; lock orders").await?;
    produce(lab, &Stream { workload, topics }, "all").await?;
    bench.client.batch_execute("commit").await?;

    // The sequence is cheaper to watch than the table.
    let (mut seen, mut progressed) = (0.0, Instant::now());
    while seen < events || bench.number("select count(*) from orders").await? < events {
        ensure!(
            progressed.elapsed() < TIMEOUT && process.exit_status().is_none(),
            "it stalled\n{}",
            process.log_tail()
        );
        sleep(Duration::from_millis(200)).await;
        let now = bench
            .number("select last_value from orders_turn_seq")
            .await?;
        if now > seen {
            (seen, progressed) = (now, Instant::now());
        }
    }
    let cpu = process.cpu_time()? - cpu_before;

    let keys = workload.keys;
    let overtaken = format!(
        "select count(*) from orders a join orders b on b.number = a.number + {keys} where b.turn < a.turn"
    );
    ensure!(
        bench.number(&overtaken).await? == 0.0,
        "a key's messages were handled out of order"
    );
    for tables in [
        ["processed", "oncebox.inbox"],
        ["public.outbox", "oncebox.outbox"],
    ] {
        let rows = tables
            .map(|table| format!("(select count(*) from {table})"))
            .join(" + ");
        let rows = bench.number(&rows).await?;
        ensure!(
            rows == events,
            "{events} messages left {rows} rows in {tables:?}"
        );
    }
    Ok(Sample::from([
        (Metric::Rate, bench.number(RATE).await?),
        (Metric::CpuPerEvent, cpu.as_secs_f64() * 1e6 / events),
        (Metric::Memory, process.peak_rss()? as f64 / 1e6),
    ]))
}
