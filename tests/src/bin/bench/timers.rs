//! Timers: a crowd of them, their lateness, and what a look for due ones reads.

use std::time::Duration;

use anyhow::{Result, ensure};
use oncebox_harness::eventually;
use tokio::time::sleep;
use tokio_postgres::Client;

use crate::drain;
use crate::lab::{Bench, Lab, Stream};
use crate::latency::{Running, milliseconds};
use crate::publisher::{LOAD_CHUNK, ONCEBOX};
use crate::sample::{Metric, Sample};
use crate::workload::{CORPUS, Workload};
use crate::writer::{Staging, TIMER_DELAY};

const NOW: &str = "now()";
/// After the end of any benchmark.
const LATER: &str = "now() + interval '30 days'";

/// Longer than a busy session keeps its counters to itself.
const STATISTICS_DELAY: Duration = Duration::from_millis(1500);

/// What has become of the timers that a look must pass over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Waiting,
    Fired,
    Cancelled,
}

/// Events for timers whose payload plays no part, and would only take time to load.
fn small(events: u64) -> Workload {
    Workload {
        bytes: 32,
        ..Workload::new(events)
    }
}

/// Sets a timer for each event, in order and all for the instant that `due_at` gives in SQL.
/// Each is named by the start of its payload, which is its number.
async fn load(client: &Client, stream: &Stream, due_at: &str) -> Result<()> {
    let instant = format!("select ({due_at})::text");
    let due_at: String = client.query_one(&instant, &[]).await?.get(0);
    let all = stream.workload.events;
    for first in (0..all).step_by(LOAD_CHUNK as usize) {
        let events = stream.workload.query(first..all.min(first + LOAD_CHUNK));
        let insert = format!(
            "insert into oncebox.outbox_timer (due_at, id, name, topic, key, payload) \
             select '{due_at}', id, encode(substring(payload for 12), 'escape') || topic, topic, \
                convert_to(key, 'UTF8'), payload \
             from ({events}) event"
        );
        client.execute(&insert, &[&stream.topics, &*CORPUS]).await?;
    }
    Ok(())
}

/// A drain of timers that are all due at one instant.
pub(crate) async fn crowd(lab: &Lab, workload: Workload) -> Result<Sample> {
    let (bench, stream) = (lab.bench().await?, lab.stream(workload).await?);
    let publisher = ONCEBOX.prepare(lab, &bench).await?;
    let loading = load(&bench.client, &stream, NOW);
    let sample = drain::measure(lab, &bench, &stream, loading, publisher).await?;
    lab.clear(bench, &[stream]).await?;
    Ok(sample)
}

/// The latency of events that are staged at `rate` while a crowd goes out, for `longest` at most.
pub(crate) async fn beside_crowd(
    lab: &Lab,
    workload: Workload,
    rate: u64,
    longest: Duration,
) -> Result<Sample> {
    let (bench, crowd) = (lab.bench().await?, lab.stream(workload).await?);
    load(&bench.client, &crowd, NOW).await?;
    bench.checkpoint().await?;
    let mut running = Running::prepare(lab, bench, ONCEBOX, rate * longest.as_secs()).await?;
    // No probe, since one that the crowd buried would put off the events until it is over.
    running.publisher.start().await?;
    let first_waits = format!(
        "select count(*) from oncebox.outbox_timer where name = '{:012}{}'",
        0, crowd.topics[0]
    );
    let has_begun = || async { Ok(running.bench.number(&first_waits).await? == 0.0) };
    running
        .publisher
        .explain(eventually("the first timer fires", has_begun).await)?;

    let (_, mut latencies) = running.write(lab, rate).await?;
    let reading = lab.reader(&crowd)?.read_afterwards().await;
    let span = running.publisher.explain(reading)?.span.as_secs_f64();
    running.finish(lab).await?;
    lab.delete_topics(&[crowd]).await?;
    latencies.truncate((span * rate as f64).ceil() as usize);
    Ok(Sample::from([
        (Metric::P50, milliseconds(&latencies, 0.5)),
        (Metric::P99, milliseconds(&latencies, 0.99)),
        (Metric::Rate, workload.events as f64 / span),
    ]))
}

/// From each timer's due time to a consumer, at `rate` and with `waiting` more set for later.
pub(crate) async fn lateness(
    lab: &Lab,
    rate: u64,
    duration: Duration,
    waiting: u64,
) -> Result<Sample> {
    let bench = lab.kept_or(fill(lab, waiting)).await?;
    bench.client.batch_execute("truncate orders").await?;
    let mut running = Running::prepare(lab, bench, ONCEBOX, rate * duration.as_secs()).await?;
    running.staging = Staging::Timer;
    running.probe(lab).await?;
    let sample = running.measure(lab, rate, TIMER_DELAY).await?;
    let (bench, streams) = running.stop().await?;
    lab.keep(bench, &streams).await?;
    Ok(sample)
}

async fn fill(lab: &Lab, waiting: u64) -> Result<Bench> {
    let bench = lab.bench().await?;
    let stream = Stream {
        workload: small(waiting),
        topics: vec!["later".to_owned()],
    };
    load(&bench.client, &stream, LATER).await?;
    // Or the vacuum that this load sets off would run during the first run.
    let vacuum = "vacuum analyze oncebox.outbox_timer";
    bench.client.batch_execute(vacuum).await?;
    bench.checkpoint().await?;
    Ok(bench)
}

/// The buffers that the relay reads from the timers' table for each look, behind a held snapshot.
pub(crate) async fn look(lab: &Lab, timers: u64, fate: Fate, duration: Duration) -> Result<Sample> {
    const BUFFERS: &str = "select heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit \
        from pg_statio_user_tables where relname = 'outbox_timer'";
    const LOOKS: &str = "select coalesce(sum(calls), 0) from pg_stat_user_functions \
        where funcname = 'relay_find_due_timers'";
    let (bench, mut stream) = leave_behind_snapshot(lab, timers, fate).await?;
    let mut publisher = ONCEBOX.prepare(lab, &bench).await?;
    publisher.start().await?;
    if fate == Fate::Fired {
        publisher.explain(lab.reader(&stream)?.read_afterwards().await)?;
    }
    // Sessions publish their counters late, and all that came before must be in.
    let deleted = if fate == Fate::Waiting { 0 } else { timers };
    let is_counted = format!(
        "select (n_tup_ins = {timers} and n_tup_del >= {deleted} and ({LOOKS}) > 0)::int \
         from pg_stat_user_tables where relname = 'outbox_timer'"
    );
    let is_counted = || async { Ok(bench.number(&is_counted).await? == 1.0) };
    publisher.explain(eventually("the relay's looks are counted", is_counted).await)?;
    sleep(STATISTICS_DELAY).await;

    let counters = async || {
        let both = format!("select ({BUFFERS})::float8, ({LOOKS})::float8");
        let row = bench.client.query_one(&both, &[]).await?;
        anyhow::Ok((row.get::<_, f64>(0), row.get::<_, f64>(1)))
    };
    let before = counters().await?;
    sleep(duration.max(STATISTICS_DELAY)).await;
    let after = counters().await?;
    let (buffers, looks) = (after.0 - before.0, after.1 - before.1);
    ensure!(looks > 0.0, "the relay did not look for timers");

    // A cheap look counts only if it finds a new timer, and has fired no other.
    let probe = lab.stream(small(1)).await?;
    load(&bench.client, &probe, NOW).await?;
    publisher.explain(lab.reader(&probe)?.follow().await?)?;
    if fate != Fate::Fired {
        stream.workload.events = 0;
        publisher.explain(lab.reader(&stream)?.follow().await?)?;
    }
    publisher.finish().await?;
    lab.clear(bench, &[stream, probe]).await?;
    Ok(Sample::from([(Metric::Buffers, buffers / looks)]))
}

async fn leave_behind_snapshot(lab: &Lab, timers: u64, fate: Fate) -> Result<(Bench, Stream)> {
    let (mut bench, stream) = (lab.bench().await?, lab.stream(small(timers)).await?);
    // A vacuum could remove nothing, but its reads would be counted.
    let settings = format!(
        "alter table oncebox.outbox_timer set (autovacuum_enabled = off);
         alter database {} set track_functions = 'pl'",
        bench.database.name()
    );
    bench.client.batch_execute(&settings).await?;
    bench.hold_snapshot().await?;
    // A session of its own, which publishes its counters as it ends.
    let client = bench.database.connect().await?;
    load(
        &client,
        &stream,
        if fate == Fate::Waiting { LATER } else { NOW },
    )
    .await?;
    if fate == Fate::Cancelled {
        // What `cancel` does, to all at once.
        client
            .batch_execute("delete from oncebox.outbox_timer")
            .await?;
    }
    Ok((bench, stream))
}
