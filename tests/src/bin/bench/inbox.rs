//! The inbox's Kafka consumer: alone, beside pgbench, and in the whole pipeline.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use deadpool_postgres::Transaction;
use oncebox_core::Limits;
use oncebox_harness::{eventually, run, scratch_folder};
use oncebox_inbox::{Consumer, Failure, Inbox, Message};
use oncebox_outbox::{Event, Outbox};

use crate::drain::produce;
use crate::lab::{Bench, Delivery, Lab, Stream};
use crate::publisher::Product;
use crate::sample::{Metric, Sample};
use crate::workload::{Arrivals, Workload};

const ORDER: &str = "insert into orders values ($1, 'an order')";
const ORDERS: &str = "insert into orders select unnest($1::bigint[]), 'an order'";

/// A random id in the form in which the consumer stores the header `id`.
const ID: &str = "convert_to(gen_random_uuid()::text, 'UTF8')";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Handling {
    pub(crate) workload: Workload,
    pub(crate) concurrency: usize,
    /// Messages in a transaction. 1 is the plain handler.
    pub(crate) batch: usize,
    /// Whether the plain handler gets those one after another.
    pub(crate) in_turn: bool,
    /// How long the handler waits, as it would for another service.
    pub(crate) wait: Duration,
}

/// The handler, and its own record of what it was given.
struct Service {
    handling: Handling,
    /// Where to stage a copy of each message.
    output: Option<String>,
    progress: Mutex<Progress>,
}

struct Progress {
    arrivals: Arrivals,
    first_and_last: Option<(Instant, Instant)>,
    mistake: Option<anyhow::Error>,
}

impl Service {
    async fn handle(&self, tx: &Transaction<'_>, messages: &[Message]) -> Result<(), Failure> {
        let numbers: Vec<_> = messages
            .iter()
            .filter_map(|message| self.note(message))
            .collect();
        if !self.handling.wait.is_zero() {
            tokio::time::sleep(self.handling.wait).await;
        }
        match &numbers[..] {
            [number] => {
                tx.execute(&tx.prepare_cached(ORDER).await?, &[number])
                    .await?
            }
            _ => {
                tx.execute(&tx.prepare_cached(ORDERS).await?, &[&numbers])
                    .await?
            }
        };
        if let Some(topic) = &self.output {
            let copy = |message: &Message| {
                let event = Event::new(topic, message.payload().unwrap_or_default());
                event.key(message.key().unwrap_or_default())
            };
            Outbox::new()
                .stage_all(tx, messages.iter().map(copy).collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    }

    fn note(&self, message: &Message) -> Option<i64> {
        let (key, payload) = (message.key().unwrap_or_default(), message.payload());
        let read = self
            .handling
            .workload
            .read(key, payload.unwrap_or_default());
        let (mut progress, now) = (self.progress.lock().unwrap(), Instant::now());
        progress.first_and_last.get_or_insert((now, now)).1 = now;
        let accepted =
            read.and_then(|(number, _)| progress.arrivals.accept(number).map(|()| number));
        accepted
            .map_err(|mistake| _ = progress.mistake.get_or_insert(mistake))
            .ok()
            .map(u64::cast_signed)
    }

    /// The time from the first message to the last, once all have come.
    async fn span(&self) -> Result<Duration> {
        let seen = || self.progress.lock().unwrap().arrivals.seen;
        while seen() < self.handling.workload.events {
            let before = seen();
            eventually("the consumer goes on", || async { Ok(seen() > before) }).await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
            if let Some(mistake) = self.progress.lock().unwrap().mistake.take() {
                return Err(mistake);
            }
        }
        let (first, last) = self
            .progress
            .lock()
            .unwrap()
            .first_and_last
            .context("no message came")?;
        Ok(last - first)
    }
}

/// Consumes `input` to its end, and returns how long that took.
async fn consume(
    lab: &Lab,
    bench: &Bench,
    handling: Handling,
    input: &Stream,
    output: Option<&Stream>,
) -> Result<Duration> {
    bench.checkpoint().await?;

    let arrivals = Arrivals::new(&handling.workload);
    let service = Arc::new(Service {
        handling,
        output: output.map(|stream| stream.topics[0].clone()),
        progress: Mutex::new(Progress {
            arrivals,
            first_and_last: None,
            mistake: None,
        }),
    });
    // One connection more, for the consumer's offsets.
    let inbox = Inbox::new(
        bench.database.pool(handling.concurrency + 1),
        bench.database.name(),
    );
    let builder = Consumer::builder(inbox, lab.kafka.direct_brokers()).topic(&input.topics[0]);
    let handler = service.clone();
    let consumer = match handling.batch {
        size if size == 1 || handling.in_turn => {
            builder
                .share_transactions(size)
                .build(async move |tx, message| {
                    handler.handle(tx, std::slice::from_ref(message)).await
                })
        }
        size => builder.build_batch(size, async move |tx, messages| {
            handler.handle(tx, messages).await
        }),
    };
    let mut span = Err(anyhow!("the consumer stopped by itself"));
    consumer?.run(async { span = service.span().await }).await?;
    let span = span?;
    ensure_orders(bench, handling.workload.events).await?;
    Ok(span)
}

async fn ensure_orders(bench: &Bench, expected: u64) -> Result<()> {
    let orders = bench.number("select count(*) from orders").await? as u64;
    ensure!(
        orders == expected,
        "{expected} messages made {orders} orders"
    );
    Ok(())
}

pub(crate) async fn alone(lab: &Lab, handling: Handling) -> Result<Sample> {
    let bench = lab.bench().await?;
    let (sample, input) = measure(lab, &bench, handling).await?;
    lab.clear(bench, &[input]).await?;
    Ok(sample)
}

/// With this many ids in the inbox from the start.
pub(crate) async fn full(lab: &Lab, handling: Handling, ids: u64) -> Result<Sample> {
    let bench = lab.kept_or(fill(lab, ids)).await?;
    bench.client.batch_execute("truncate orders").await?;
    let (sample, input) = measure(lab, &bench, handling).await?;
    lab.keep(bench, &[input]).await?;
    Ok(sample)
}

async fn fill(lab: &Lab, ids: u64) -> Result<Bench> {
    let bench = lab.bench().await?;
    let insert = format!(
        "insert into oncebox.inbox (consumer, id, expires_at) \
         select current_database(), {ID}, now() + interval '1 day' from generate_series(1, {ids})"
    );
    bench.client.batch_execute(&insert).await?;
    // Or the vacuum that this load sets off would run during the first run.
    bench
        .client
        .batch_execute("vacuum analyze oncebox.inbox")
        .await?;
    Ok(bench)
}

async fn measure(lab: &Lab, bench: &Bench, handling: Handling) -> Result<(Sample, Stream)> {
    let input = lab.stream(handling.workload).await?;
    produce(lab, &input, "all").await?;
    let span = consume(lab, bench, handling, &input, None).await?;
    let rate = handling.workload.events as f64 / span.as_secs_f64();
    Ok((Sample::from([(Metric::Rate, rate)]), input))
}

/// Kafka, inbox, outbox, relay and Kafka again.
pub(crate) async fn pipeline(lab: &Lab, handling: Handling) -> Result<Sample> {
    let (bench, product) = (lab.bench().await?, Product::Oncebox(Delivery::Once));
    let (input, output) = (
        lab.stream(handling.workload).await?,
        lab.stream(handling.workload).await?,
    );
    produce(lab, &input, "all").await?;
    let mut publisher = product.prepare(lab, &bench).await?;
    let probe = publisher.start_and_probe(lab, &bench, product).await?;
    consume(lab, &bench, handling, &input, Some(&output)).await?;
    let span = publisher
        .explain(lab.reader(&output)?.read_afterwards().await)?
        .span;
    publisher.finish().await?;
    lab.clear(bench, &[input, output, probe]).await?;
    Ok(Sample::from([(
        Metric::Rate,
        handling.workload.events as f64 / span.as_secs_f64(),
    )]))
}

/// The consumer's statements and the handler's write, prepared, with no Kafka and no Rust.
pub(crate) async fn pgbench(lab: &Lab, handling: Handling) -> Result<Sample> {
    let Handling {
        concurrency, batch, ..
    } = handling;
    let (ids, orders) = match batch {
        1 => (
            format!("array[{ID}]"),
            "values (:first, 'an order')".to_owned(),
        ),
        _ => (
            format!("array(select {ID} from generate_series(1, {batch}))"),
            format!("select :first + generate_series(0::bigint, {batch} - 1), 'an order'"),
        ),
    };
    let each = |value| format!("'{{{}}}'", vec![value; batch].join(","));
    let (lanes, times) = (each("lane"), each("0"));
    let limits = Limits::expression(1)
        .replace("$1", ":first")
        .replace("$2", "30000");
    let folder = scratch_folder("pgbench")?;
    let script = folder.path().join("script.sql");
    std::fs::write(
        &script,
        format!(
            "\\set round :round + 1\n\\set first (:round * {concurrency} + :client_id) * {batch}\n\
             begin;\n\
             select oncebox.inbox_accept('pgbench', {ids}, {lanes}, {times}, null, 604800000, :server, \
             case when {limits} then 30000 end, {times}, null);\n\
             insert into orders {orders};\n\
             \\startpipeline\nsavepoint oncebox;\ncommit;\n\\endpipeline\n"
        ),
    )?;

    let bench = lab.bench().await?;
    bench.checkpoint().await?;
    let rounds = handling
        .workload
        .events
        .div_ceil((concurrency * batch) as u64);
    let threads = std::thread::available_parallelism()?.get().min(concurrency);
    let server = bench.client.query_one("select oncebox.inbox_server()", &[]);
    let server: i64 = server.await?.get(0);
    let mut command = bench.database.pgbench()?;
    command
        .args(["--protocol=prepared", "--define=round=0", "--file"])
        .arg(script);
    command.args([
        format!("--define=server={server}"),
        format!("--client={concurrency}"),
        format!("--jobs={threads}"),
    ]);
    let report = run(command.arg(format!("--transactions={rounds}"))).await?;
    let rate = report
        .split("tps = ")
        .last()
        .and_then(|rest| rest.split(' ').next()?.parse::<f64>().ok());
    let rate = rate.with_context(|| format!("pgbench gave no rate:\n{report}"))?;
    ensure_orders(&bench, rounds * (concurrency * batch) as u64).await?;
    lab.clear(bench, &[]).await?;
    Ok(Sample::from([(Metric::Rate, rate * batch as f64)]))
}
