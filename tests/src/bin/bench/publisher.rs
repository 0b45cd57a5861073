//! The two contenders behind one interface: where events are staged, and what publishes them.

use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use oncebox_harness::{Debezium, OutboxRouter, Process};

use crate::lab::{Bench, Delivery, Lab, Stream};
use crate::workload::CORPUS;

/// The name under which this program acts as the `oncebox` command.
pub(crate) const RELAY_NAME: &str = "oncebox";
pub(crate) const AT_LEAST_ONCE: &str = "--delivery=at-least-once";

pub(crate) const ONCEBOX: Product = Product::Oncebox(Delivery::Once);

/// Small enough for Postgres to decode a transaction in memory.
pub(crate) const LOAD_CHUNK: u64 = 10_000;

/// What a fair comparison needs: oncebox's durability, compression and records.
const ALIKE: &[(&str, &str)] = &[
    (
        "transforms.outbox.route.topic.replacement",
        "${routedByValue}",
    ),
    (
        "value.converter",
        "io.debezium.converters.BinaryDataConverter",
    ),
    ("skipped.operations", "u,d,t"),
    ("producer.override.enable.idempotence", "true"),
    (
        "producer.override.max.in.flight.requests.per.connection",
        "5",
    ),
    ("producer.override.compression.type", "lz4"),
];
const LEAN: &[(&str, &str)] = &[
    ("extended.headers.enabled", "false"),
    ("statistics.metrics.enabled", "false"),
];
const FOR_THROUGHPUT: &[(&str, &str)] = &[
    ("max.batch.size", "20000"),
    ("max.queue.size", "100000"),
    ("poll.interval.ms", "100"),
    ("producer.override.batch.size", "1000000"),
    ("producer.override.linger.ms", "50"),
];
/// The producer allots a whole `batch.size` to each partition, and stalls when its buffer runs out.
const FOR_MANY_TOPICS: &[(&str, &str)] = &[
    ("producer.override.batch.size", "131072"),
    ("producer.override.buffer.memory", "134217728"),
];
const FOR_LATENCY: &[(&str, &str)] = &[
    ("poll.interval.ms", "1"),
    ("producer.override.linger.ms", "0"),
    ("producer.override.retry.backoff.ms", "1"),
];

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tuning {
    Defaults,
    Throughput,
    ManyTopics,
    Latency,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Product {
    Oncebox(Delivery),
    Debezium(Delivery, Tuning),
}

pub(crate) enum Publisher {
    Relay {
        command: Box<Command>,
        process: Option<Process>,
    },
    Connector {
        worker: Arc<Debezium>,
        router: OutboxRouter,
    },
}

impl Product {
    /// Stages these events in bulk.
    pub(crate) async fn load(
        self,
        bench: &Bench,
        stream: &Stream,
        numbers: Range<u64>,
    ) -> Result<()> {
        let insert = match self {
            Self::Oncebox(_) => {
                "insert into oncebox.outbox (id, topic, key, payload) \
                 select id, topic, convert_to(key, 'UTF8'), payload"
            }
            Self::Debezium(..) => "insert into public.outbox select *",
        };
        for first in numbers.clone().step_by(LOAD_CHUNK as usize) {
            let events = stream
                .workload
                .query(first..numbers.end.min(first + LOAD_CHUNK));
            let statement = format!("{insert} from ({events}) event");
            bench
                .client
                .execute(&statement, &[&stream.topics, &*CORPUS])
                .await?;
        }
        Ok(())
    }

    /// A publisher that will miss nothing staged from now on, but is not running.
    pub(crate) async fn prepare(self, lab: &Lab, bench: &Bench) -> Result<Publisher> {
        let (delivery, tuning) = match self {
            Self::Oncebox(delivery) => {
                let brokers = lab.kafka.direct_brokers();
                let flags: &[&str] = match delivery {
                    Delivery::Once => &[],
                    Delivery::AtLeastOnce => &[AT_LEAST_ONCE],
                };
                let Some(network) = &lab.network else {
                    return Ok(Publisher::relay(&bench.database.url(), brokers, flags));
                };
                let url = bench.database.via(network.to_postgres.port()).url() + "?sslmode=require";
                let settings = network.kafka_settings(&lab.kafka).into_iter();
                let settings: Vec<_> = settings
                    .map(|(name, value)| format!("-X{name}={value}"))
                    .collect();
                let flags: Vec<_> = settings
                    .iter()
                    .map(String::as_str)
                    .chain(flags.iter().copied())
                    .collect();
                return Ok(Publisher::relay(&url, &lab.kafka.brokers(), &flags));
            }
            Self::Debezium(delivery, tuning) => (delivery, tuning),
        };
        let mut router = OutboxRouter::new(&bench.database, "public.outbox").with(ALIKE);
        if let Some(network) = &lab.network {
            let port = network.to_postgres.port().to_string();
            router = router.with(&[("database.port", &port), ("database.sslmode", "require")]);
        }
        let router = match tuning {
            Tuning::Defaults => router,
            Tuning::Throughput => router.with(LEAN).with(FOR_THROUGHPUT),
            Tuning::ManyTopics => router.with(LEAN).with(FOR_THROUGHPUT).with(FOR_MANY_TOPICS),
            Tuning::Latency => router.with(LEAN).with(FOR_LATENCY),
        };
        let (worker, _) = lab.worker(delivery).await?;
        worker.create(&router).await?;
        worker.stop(&router).await?;
        Ok(Publisher::Connector { worker, router })
    }
}

/// One of the `oncebox` command's subcommands.
pub(crate) fn oncebox(subcommand: &str, database_url: &str, brokers: &str) -> Command {
    let mut command = without_database(subcommand, brokers);
    command.args(["--database-url", database_url]);
    command
}

pub(crate) fn without_database(subcommand: &str, brokers: &str) -> Command {
    // Unlike its path, this stays the same program if it is rebuilt during a long run.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(RELAY_NAME).env_clear().arg(subcommand);
    command.args(["--brokers", brokers]);
    command
}

impl Publisher {
    /// `oncebox relay` with these flags, in a process of its own.
    pub(crate) fn relay(database_url: &str, brokers: &str, flags: &[&str]) -> Self {
        let mut command = Box::new(oncebox("relay", database_url, brokers));
        command.args(flags);
        Self::Relay {
            command,
            process: None,
        }
    }

    pub(crate) async fn start(&mut self) -> Result<()> {
        match self {
            Self::Relay { command, process } => {
                *process = Some(Process::spawn("relay", &mut **command)?.quiet());
                Ok(())
            }
            Self::Connector { worker, router } => worker.resume(router).await,
        }
    }

    /// Starts, and waits until an event of its own has come through.
    pub(crate) async fn start_and_probe(
        &mut self,
        lab: &Lab,
        bench: &Bench,
        product: Product,
    ) -> Result<Stream> {
        self.start().await?;
        let probe = lab.stream(crate::workload::Workload::new(1)).await?;
        product.load(bench, &probe, 0..1).await?;
        self.explain(lab.reader(&probe)?.follow().await?)?;
        Ok(probe)
    }

    pub(crate) fn process(&self) -> Result<&Process> {
        match self {
            Self::Relay { process, .. } => process.as_ref().context("the relay is not running"),
            Self::Connector { worker, .. } => Ok(worker.process()),
        }
    }

    /// Adds the publisher's log to a failure.
    pub(crate) fn explain<T>(&self, result: Result<T>) -> Result<T> {
        let process = self.process()?;
        result.map_err(|error| anyhow::anyhow!("{error:#}\n{}", process.log_tail()))
    }

    pub(crate) async fn finish(self) -> Result<()> {
        match &self {
            Self::Relay { .. } => self.process()?.terminate().await.map(drop),
            Self::Connector { worker, router } => worker.delete(router).await,
        }
    }
}
