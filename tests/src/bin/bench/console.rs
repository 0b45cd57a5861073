//! The console on a crowded database: how fast its pages come, and what it costs a drain.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use oncebox_harness::Process;

use crate::drain;
use crate::lab::{Bench, Lab};
use crate::publisher::{ONCEBOX, oncebox};
use crate::sample::{Metric, Sample};
use crate::workload::Workload;

/// No two errors are equal, which is the worst case for grouping them by cause.
const FAILURES: &str = "
    insert into oncebox.inbox_set_aside
        (consumer, id, lane, holds, state, attempts, error, topic, partition, kafka_offset, key, payload, headers)
    select 'billing', id, id, true, 'failed', 3,
        format('%s for order %s, request %s', (array['no stock', 'card declined', 'bad address'])[n % 3 + 1], n, gen_random_uuid()),
        'payments', 0, n, id, convert_to(repeat('x', 256), 'UTF8'), ''
    from generate_series(1, $1::bigint) as n, convert_to('order-' || n, 'UTF8') as id";
const IDS: &str = "
    insert into oncebox.inbox (consumer, id, expires_at) select consumer, id, now() + interval '1 day' from oncebox.inbox_set_aside;
    analyze oncebox.inbox_set_aside";
const PAGES: [&str; 14] = [
    "overview",
    "outbox",
    "consumers",
    "consumer?name=billing",
    "failures",
    "failures?outbox=true",
    "failures?consumer=billing&page=1000",
    "failures?consumer=billing&cause=card+declined+for+order+%23,+request+%23",
    "failures?consumer=billing&error=no+such+error",
    "failures?consumer=billing&key=order-77",
    "failure?consumer=billing&id=1",
    "timers",
    "checks",
    "history",
];
/// As often as an open page asks.
const TAB_INTERVAL: Duration = Duration::from_secs(2);

struct Console {
    _process: Process,
    url: String,
    secret: String,
    client: reqwest::Client,
}

impl Console {
    async fn start(lab: &Lab, bench: &Bench) -> Result<Self> {
        let mut command = oncebox("console", &bench.database.url(), lab.kafka.direct_brokers());
        let process = Process::spawn("console", command.arg("--listen=127.0.0.1:0"))?.quiet();
        process.wait_for_log("The console is at ").await?;
        let log = process.log();
        let url = log
            .split_whitespace()
            .find(|word| word.starts_with("http://"));
        let link = url.and_then(|url| url.split_once("?token="));
        let (url, secret) = link.context("the console gave no link")?;
        let console = Self {
            url: url.to_owned(),
            secret: secret.to_owned(),
            _process: process,
            client: reqwest::Client::builder().no_proxy().build()?,
        };
        // It waits for the first sample.
        console.get("api/status").await?;
        Ok(console)
    }

    async fn get(&self, page: &str) -> Result<Duration> {
        let began = Instant::now();
        let answer = self
            .client
            .get(format!("{}{page}", self.url))
            .bearer_auth(&self.secret)
            .send()
            .await?;
        let (status, text) = (answer.status(), answer.text().await?);
        ensure!(status.is_success(), "{page}: {text}");
        Ok(began.elapsed())
    }

    async fn keep_open(&self, page: &str) -> Result<()> {
        loop {
            self.get(page).await?;
            tokio::time::sleep(TAB_INTERVAL).await;
        }
    }
}

async fn fail(bench: &Bench, messages: u64) -> Result<()> {
    bench
        .client
        .execute(FAILURES, &[&messages.cast_signed()])
        .await?;
    Ok(bench.client.batch_execute(IDS).await?)
}

/// The slowest of one visit to each page of a new console.
pub(crate) async fn pages(lab: &Lab, pending: Workload, failures: u64) -> Result<Sample> {
    let crowded = async {
        let (bench, stream) = (lab.bench().await?, lab.stream(pending).await?);
        ONCEBOX.load(&bench, &stream, 0..pending.events).await?;
        fail(&bench, failures).await?;
        bench.checkpoint().await?;
        Ok(bench)
    };
    let bench = lab.kept_or(crowded).await?;
    let (console, mut slowest) = (Console::start(lab, &bench).await?, Duration::ZERO);
    for page in PAGES {
        slowest = slowest.max(console.get(page).await?);
    }
    lab.keep(bench, &[]).await?;
    Ok(Sample::from([(
        Metric::SlowestPage,
        slowest.as_secs_f64() * 1e3,
    )]))
}

/// A drain while this many tabs show the overview. Without tabs there is no console.
pub(crate) async fn drain(
    lab: &Lab,
    workload: Workload,
    failures: u64,
    tabs: usize,
) -> Result<Sample> {
    let (bench, stream) = (lab.bench().await?, lab.stream(workload).await?);
    fail(&bench, failures).await?;
    let publisher = ONCEBOX.prepare(lab, &bench).await?;
    let loading = ONCEBOX.load(&bench, &stream, 0..workload.events);
    let watching = async {
        let console = Console::start(lab, &bench).await?;
        try_join_all((0..tabs).map(|_| console.keep_open("overview"))).await
    };
    let sample = tokio::select! {
        sample = drain::measure(lab, &bench, &stream, loading, publisher) => sample?,
        Err(error) = watching, if tabs > 0 => return Err(error),
    };
    lab.clear(bench, &[stream]).await?;
    Ok(sample)
}
