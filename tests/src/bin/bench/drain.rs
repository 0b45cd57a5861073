//! How fast a backlog reaches Kafka.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Proxy, eventually};
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use crate::lab::{Bench, Lab, Stream};
use crate::publisher::{ONCEBOX, Product, Publisher};
use crate::sample::{Metric, Sample};
use crate::workload::Workload;

/// Events a second while a snapshot is held. Each leaves a row that vacuum cannot remove.
const CHURN: u64 = 5_000;

pub(crate) async fn plain(lab: &Lab, product: Product, workload: Workload) -> Result<Sample> {
    let (bench, stream) = (lab.bench().await?, lab.stream(workload).await?);
    let publisher = product.prepare(lab, &bench).await?;
    let loading = product.load(&bench, &stream, 0..workload.events);
    let sample = measure(lab, &bench, &stream, loading, publisher).await?;
    lab.clear(bench, &[stream]).await?;
    Ok(sample)
}

/// Through proxies that add `round_trip` to Postgres and to Kafka.
pub(crate) async fn distant(
    lab: &Lab,
    workload: Workload,
    round_trip: Duration,
    flags: &[&str],
) -> Result<Sample> {
    let (bench, stream) = (lab.bench().await?, lab.stream(workload).await?);
    let postgres = Proxy::to(lab.postgres.port())?;
    postgres.delay(round_trip / 2);
    lab.kafka.proxy(0)?.delay(round_trip / 2);
    let url = bench.database.via(postgres.port()).url();
    let publisher = Publisher::relay(&url, &lab.kafka.brokers(), flags);
    let loading = ONCEBOX.load(&bench, &stream, 0..workload.events);
    let sample = measure(lab, &bench, &stream, loading, publisher).await?;
    lab.clear(bench, &[stream]).await?;
    Ok(sample)
}

/// After a snapshot has been open for `held` under steady traffic, and while it still is.
pub(crate) async fn behind_snapshot(
    lab: &Lab,
    workload: Workload,
    held: Duration,
) -> Result<Sample> {
    let bench = lab.kept_or(hold_snapshot(lab, held)).await?;
    let stream = lab.stream(workload).await?;
    let publisher = ONCEBOX.prepare(lab, &bench).await?;
    let loading = ONCEBOX.load(&bench, &stream, 0..workload.events);
    let sample = measure(lab, &bench, &stream, loading, publisher).await?;
    lab.keep(bench, &[stream]).await?;
    Ok(sample)
}

async fn hold_snapshot(lab: &Lab, held: Duration) -> Result<Bench> {
    let mut bench = lab.bench().await?;
    bench.hold_snapshot().await?;

    let churn = lab.stream(Workload::new(CHURN * held.as_secs())).await?;
    let mut publisher = ONCEBOX.prepare(lab, &bench).await?;
    publisher.start().await?;
    let start = Instant::now();
    for second in 0..held.as_secs() {
        ONCEBOX
            .load(&bench, &churn, CHURN * second..CHURN * (second + 1))
            .await?;
        sleep_until(start + Duration::from_secs(second + 1)).await;
    }
    publisher.explain(lab.reader(&churn)?.read_afterwards().await)?;
    publisher.finish().await?;
    lab.delete_topics(&[churn]).await?;
    Ok(bench)
}

/// Runs `loading`, and then starts the publisher on what that has left.
pub(crate) async fn measure(
    lab: &Lab,
    bench: &Bench,
    stream: &Stream,
    loading: impl Future<Output = Result<()>>,
    mut publisher: Publisher,
) -> Result<Sample> {
    let events = stream.workload.events as f64;
    let wal_before = bench.wal().await?;
    loading.await?;
    bench.checkpoint().await?;

    // A relay's process is new, so all of its CPU time counts.
    let cpu_before = publisher
        .process()
        .map_or(Ok(Duration::ZERO), |p| p.cpu_time())?;
    publisher.start().await?;
    let reading = publisher.explain(lab.reader(stream)?.read_afterwards().await)?;
    let emptied = || async {
        Ok(bench
            .number("exists (select from oncebox.outbox)::int")
            .await?
            == 0.0)
    };
    eventually("the outbox is empty", emptied).await?;

    let process = publisher.process()?;
    let cpu = process.cpu_time()? - cpu_before;
    let sample = Sample::from([
        (Metric::Rate, events / reading.span.as_secs_f64()),
        (Metric::CpuPerEvent, cpu.as_secs_f64() * 1e6 / events),
        (Metric::Memory, process.peak_rss()? as f64 / 1e6),
        (
            Metric::WalPerEvent,
            (bench.wal().await? - wal_before) / events,
        ),
    ]);
    publisher.finish().await?;
    Ok(sample)
}

/// A producer with no Postgres behind it: the most that the broker takes.
pub(crate) async fn bare(lab: &Lab, workload: Workload, acks: &str) -> Result<Sample> {
    let stream = lab.stream(workload).await?;
    produce(lab, &stream, acks).await?;
    let reading = lab.reader(&stream)?.read_afterwards().await?;
    for topic in &stream.topics {
        lab.kafka.delete_topic(topic).await?;
    }
    let rate = workload.events as f64 / reading.span.as_secs_f64();
    Ok(Sample::from([(Metric::Rate, rate)]))
}

/// Sends a whole workload straight to Kafka.
pub(crate) async fn produce(lab: &Lab, stream: &Stream, acks: &str) -> Result<()> {
    let mut config = lab.kafka.client_config();
    config
        .set("acks", acks)
        .set("enable.idempotence", (acks == "all").to_string())
        .set("partitioner", "murmur2_random")
        .set("compression.type", "lz4")
        .set("linger.ms", "20");
    let (workload, topics) = (stream.workload, stream.topics.clone());
    tokio::task::spawn_blocking(move || send_all(&config, workload, &topics)).await?
}

fn send_all(config: &ClientConfig, workload: Workload, topics: &[String]) -> Result<()> {
    let producer: BaseProducer = config.create()?;
    let mut buffer = Uuid::encode_buffer();
    for number in 0..workload.events {
        let (key, payload) = (workload.key(number), workload.payload(number));
        let id = Uuid::from_u128(fastrand::u128(..))
            .hyphenated()
            .encode_lower(&mut buffer);
        let headers = OwnedHeaders::new().insert(Header {
            key: "id",
            value: Some(&*id),
        });
        let record = BaseRecord::to(workload.topic(number, topics));
        let mut record = record.key(&key).payload(&payload).headers(headers);
        while let Err((error, unsent)) = producer.send(record) {
            if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                return Err(error.into());
            }
            producer.poll(Duration::from_millis(1));
            record = unsent;
        }
    }
    Ok(producer.flush(oncebox_harness::TIMEOUT)?)
}
