//! From staging to a `read_committed` consumer: under steady load, for a long time, and after a lull.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, sleep_until};

use crate::lab::{Bench, Lab, Stream};
use crate::publisher::{ONCEBOX, Product, Publisher};
use crate::sample::{Metric, Sample, percentile};
use crate::workload::Workload;
use crate::writer::{Staging, WRITERS, Writer};

/// A soak is cut into this many stretches, each with its own figures.
const STRETCHES: u32 = 20;

/// A publisher, and the events that writers commit while it runs.
pub(crate) struct Running {
    pub(crate) bench: Bench,
    pub(crate) publisher: Publisher,
    pub(crate) staging: Staging,
    product: Product,
    probe: Option<Stream>,
    stream: Stream,
}

impl Running {
    /// With a publisher that is up and idle.
    async fn start(lab: &Lab, product: Product, events: u64) -> Result<Self> {
        let mut running = Self::prepare(lab, lab.bench().await?, product, events).await?;
        running.probe(lab).await?;
        Ok(running)
    }

    /// With a publisher that has yet to start.
    pub(crate) async fn prepare(
        lab: &Lab,
        bench: Bench,
        product: Product,
        events: u64,
    ) -> Result<Self> {
        Ok(Self {
            stream: lab.stream(Workload::new(events)).await?,
            publisher: product.prepare(lab, &bench).await?,
            staging: match product {
                Product::Oncebox(_) => Staging::Oncebox,
                Product::Debezium(..) => Staging::Prepared,
            },
            bench,
            product,
            probe: None,
        })
    }

    /// Starts the publisher, and waits until it is up and idle.
    pub(crate) async fn probe(&mut self, lab: &Lab) -> Result<()> {
        let probe = self
            .publisher
            .start_and_probe(lab, &self.bench, self.product);
        self.probe = Some(probe.await?);
        Ok(())
    }

    /// Commits the events on a fixed schedule. Returns the rate reached, and each event's latency.
    pub(crate) async fn write(&self, lab: &Lab, rate: u64) -> Result<(f64, Vec<Duration>)> {
        let reading = lab.reader(&self.stream)?.follow();
        let connecting = (0..WRITERS).map(|_| Writer::connect(&self.bench, self.staging));
        let writers = try_join_all(connecting).await?;
        let (workload, start) = (self.stream.workload, Instant::now());
        let tasks = (0..).zip(writers).map(|(first, mut writer)| {
            let topic = self.stream.topics[0].clone();
            tokio::spawn(async move {
                for number in (first..workload.events).step_by(WRITERS as usize) {
                    sleep_until(start + Duration::from_secs_f64(number as f64 / rate as f64)).await;
                    writer.commit(&workload, &topic, number).await?;
                }
                anyhow::Ok(())
            })
        });
        try_join_all(tasks)
            .await?
            .into_iter()
            .collect::<Result<()>>()?;
        let reached = workload.events as f64 / start.elapsed().as_secs_f64();
        Ok((reached, self.publisher.explain(reading.await?)?.latencies))
    }

    /// Writes the events. `delay` is the part of each one's latency that is intended.
    pub(crate) async fn measure(&self, lab: &Lab, rate: u64, delay: Duration) -> Result<Sample> {
        let wal_before = self.bench.wal().await?;
        let (reached, latencies) = self.write(lab, rate).await?;
        let wal = self.bench.wal().await? - wal_before;
        ensure!(
            latencies.iter().all(|&latency| latency >= delay),
            "an event came early"
        );
        // The first fifth pays for connections, metadata and cold code.
        let settled = &latencies[latencies.len() / 5..];
        let beyond_delay = |share| milliseconds(settled, share) - delay.as_secs_f64() * 1e3;
        Ok(Sample::from([
            (Metric::P50, beyond_delay(0.5)),
            (Metric::P99, beyond_delay(0.99)),
            (Metric::Rate, reached),
            (Metric::WalPerEvent, wal / latencies.len() as f64),
        ]))
    }

    /// Ends the publisher, and returns what is left to clear.
    pub(crate) async fn stop(self) -> Result<(Bench, Vec<Stream>)> {
        self.publisher.finish().await?;
        let streams = self.probe.into_iter().chain([self.stream]);
        Ok((self.bench, streams.collect()))
    }

    pub(crate) async fn finish(self, lab: &Lab) -> Result<()> {
        let (bench, streams) = self.stop().await?;
        lab.clear(bench, &streams).await
    }
}

pub(crate) fn milliseconds(latencies: &[Duration], share: f64) -> f64 {
    percentile(
        latencies.iter().map(|latency| latency.as_secs_f64() * 1e3),
        share,
    )
}

pub(crate) async fn steady(
    lab: &Lab,
    product: Product,
    rate: u64,
    duration: Duration,
) -> Result<Sample> {
    let running = Running::start(lab, product, rate * duration.as_secs()).await?;
    let sample = running.measure(lab, rate, Duration::ZERO).await?;
    running.finish(lab).await?;
    Ok(sample)
}

/// One sample for each stretch of a long run.
pub(crate) async fn soak(lab: &Lab, rate: u64, duration: Duration) -> Result<Vec<Sample>> {
    const SIZE: &str = "select sum(pg_total_relation_size(oid)) from pg_class \
        where relkind = 'r' and relnamespace = 'oncebox'::regnamespace";
    let running = Running::start(lab, ONCEBOX, rate * duration.as_secs()).await?;
    let watch = async {
        let (mut samples, start) = (Vec::new(), Instant::now());
        for stretch in 1..=STRETCHES {
            sleep_until(start + duration * stretch / STRETCHES).await;
            samples.push(Sample::from([
                (Metric::TableSize, running.bench.number(SIZE).await? / 1e6),
                (
                    Metric::Memory,
                    running.publisher.process()?.peak_rss()? as f64 / 1e6,
                ),
            ]));
        }
        anyhow::Ok(samples)
    };
    let ((_, latencies), mut samples) = tokio::try_join!(running.write(lab, rate), watch)?;
    running.finish(lab).await?;
    let stretches = latencies.chunks(latencies.len() / STRETCHES as usize);
    for (sample, latencies) in samples.iter_mut().zip(stretches) {
        sample.insert(Metric::P50, milliseconds(latencies, 0.5));
        sample.insert(Metric::P99, milliseconds(latencies, 0.99));
    }
    Ok(samples)
}

/// What a relay costs with nothing to do, and how soon it then notices an event.
pub(crate) async fn idle(lab: &Lab, quiet: Duration) -> Result<Sample> {
    // Each of the relay's statements is a transaction of its own.
    const QUERIES: &str = "select xact_commit + xact_rollback from pg_stat_database \
        where datname = current_database()";
    let running = Running::start(lab, ONCEBOX, 1).await?;
    let mut writer = Writer::connect(&running.bench, Staging::Oncebox).await?;
    let process = running.publisher.process()?;
    // Postgres publishes a session's counters up to ten seconds late, and the set-up's must be in.
    sleep((quiet / 5).min(Duration::from_secs(11))).await;

    let (cpu, queries) = (process.cpu_time()?, running.bench.number(QUERIES).await?);
    let reading = lab.reader(&running.stream)?.follow();
    // A random part keeps the event from falling on the same point between two polls each time.
    let quiet = quiet + Duration::from_millis(fastrand::u64(..500));
    sleep(quiet).await;
    let cpu = process.cpu_time()? - cpu;
    let queries = running.bench.number(QUERIES).await? - queries;

    writer
        .commit(&running.stream.workload, &running.stream.topics[0], 0)
        .await?;
    let latencies = running.publisher.explain(reading.await?)?.latencies;
    running.finish(lab).await?;
    Ok(Sample::from([
        (Metric::CpuShare, 100.0 * cpu.div_duration_f64(quiet)),
        (Metric::Queries, queries / quiet.as_secs_f64()),
        (Metric::FirstEvent, milliseconds(&latencies, 1.0)),
    ]))
}
