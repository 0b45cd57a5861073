//! The servers, and a fresh database and topics for each run.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Database, Debezium, Kafka, Postgres, Process};
use oncebox_migrations::{Schema, migrate};
use tokio::sync::Mutex;
use tokio_postgres::Client;

use crate::production::Network;
use crate::reader::Reader;
use crate::scale::Scale;
use crate::service::Contender;
use crate::workload::Workload;

const TABLES: &str = "
    -- Debezium's outbox, and the one-index table that `stage` is compared with.
    create table public.outbox (id uuid primary key, aggregatetype text, aggregateid text, payload bytea)
        -- Loading a backlog would set off a vacuum in the middle of Debezium's run.
        with (autovacuum_enabled = off);
    -- Where the business writes go.
    create table public.orders (number bigint primary key, note text not null);";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Delivery {
    Once,
    AtLeastOnce,
}

pub(crate) struct Lab {
    pub(crate) scale: Scale,
    pub(crate) postgres: Postgres,
    pub(crate) kafka: Kafka,
    /// Only in a lab that is like production.
    pub(crate) network: Option<Network>,
    /// One at a time, since exactly-once is a setting of the whole worker.
    worker: Mutex<Option<(Delivery, Arc<Debezium>)>>,
    /// A database that takes minutes to prepare, kept from one run of a scenario to the next.
    pub(crate) kept: Mutex<Option<Bench>>,
    /// Services that stay warm from one run of a scenario to the next.
    pub(crate) services: Mutex<HashMap<Contender, Warm>>,
}

/// What one run has to itself.
pub(crate) struct Bench {
    pub(crate) database: Database,
    pub(crate) client: Client,
    snapshot_holder: Option<Client>,
}

/// A running service, with its database and its topic.
pub(crate) struct Warm {
    pub(crate) process: Process,
    pub(crate) bench: Bench,
    pub(crate) topics: Vec<String>,
}

/// A workload, and the fresh topics that it goes to.
pub(crate) struct Stream {
    pub(crate) workload: Workload,
    pub(crate) topics: Vec<String>,
}

impl Lab {
    pub(crate) async fn start(scale: Scale, like_production: bool) -> Result<Self> {
        // Only Debezium needs logical decoding, but both run on this one server.
        let postgres = Postgres::builder()
            .setting("wal_level", "logical")
            .setting("max_connections", "700")
            .setting("shared_buffers", "512MB")
            .setting("max_wal_size", "8GB");
        let kafka = Kafka::builder()
            .jvm(scale.jvm())
            .property("log.message.timestamp.type", "LogAppendTime")
            .property("log.segment.delete.delay.ms", "1000")
            .default_property("broker.session.timeout.ms")
            .default_property("broker.heartbeat.interval.ms");
        let (postgres, kafka, network) = if like_production {
            let (postgres, kafka, network) = Network::start(postgres, kafka).await?;
            (postgres, kafka, Some(network))
        } else {
            let (postgres, kafka) = tokio::try_join!(postgres.start(), kafka.proxied().start())?;
            (postgres, kafka, None)
        };
        Ok(Self {
            scale,
            postgres,
            kafka,
            network,
            services: Mutex::default(),
            worker: Mutex::default(),
            kept: Mutex::default(),
        })
    }

    /// The Kafka Connect worker for this mode, and whether it was started just now.
    pub(crate) async fn worker(&self, delivery: Delivery) -> Result<(Arc<Debezium>, bool)> {
        let mut current = self.worker.lock().await;
        if let Some((_, worker)) = current.as_ref().filter(|(mode, _)| *mode == delivery) {
            return Ok((worker.clone(), false));
        }
        *current = None;
        let once = delivery == Delivery::Once;
        let settings = self
            .network
            .as_ref()
            .map(|network| network.kafka_settings(&self.kafka));
        let settings = settings.unwrap_or_default();
        let worker =
            Arc::new(Debezium::start_with(&self.kafka, self.scale.jvm(), once, &settings).await?);
        *current = Some((delivery, worker.clone()));
        Ok((worker, true))
    }

    pub(crate) async fn stop_worker(&self) {
        *self.worker.lock().await = None;
    }

    pub(crate) async fn bench(&self) -> Result<Bench> {
        let database = self.postgres.database().await?;
        let mut client = database.connect().await?;
        migrate(&mut client, &Schema::default()).await?;
        client.batch_execute(TABLES).await?;
        Ok(Bench {
            database,
            client,
            snapshot_holder: None,
        })
    }

    pub(crate) async fn stream(&self, workload: Workload) -> Result<Stream> {
        let topics = (0..workload.topics).map(|_| self.kafka.topic(workload.partitions));
        let topics = try_join_all(topics).await?;
        Ok(Stream { workload, topics })
    }

    pub(crate) fn reader(&self, stream: &Stream) -> Result<Reader> {
        Reader::new(&self.kafka, &stream.topics, stream.workload)
    }

    /// Frees the disk, and keeps one run's vacuum and dirty pages out of the next.
    pub(crate) async fn clear(&self, bench: Bench, streams: &[Stream]) -> Result<()> {
        let drop = format!("drop database {} with (force)", bench.database.name());
        self.postgres.connect().await?.batch_execute(&drop).await?;
        self.delete_topics(streams).await
    }

    /// Like [`Self::clear`], but leaves the database for the next run.
    pub(crate) async fn keep(&self, bench: Bench, streams: &[Stream]) -> Result<()> {
        *self.kept.lock().await = Some(bench);
        self.delete_topics(streams).await
    }

    /// The database that the last run kept, or else the one that `prepare` makes.
    pub(crate) async fn kept_or(
        &self,
        prepare: impl Future<Output = Result<Bench>>,
    ) -> Result<Bench> {
        let kept = self.kept.lock().await.take();
        match kept {
            Some(bench) => Ok(bench),
            None => prepare.await,
        }
    }

    /// Ends what a scenario has kept between its runs.
    pub(crate) async fn clear_kept(&self) -> Result<()> {
        if let Some(bench) = self.kept.lock().await.take() {
            self.clear(bench, &[]).await?;
        }
        for (_, service) in self.services.lock().await.drain() {
            service.process.kill().await?;
            self.clear(service.bench, &[]).await?;
            self.kafka.delete_topic(&service.topics[0]).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_topics(&self, streams: &[Stream]) -> Result<()> {
        let topics = streams.iter().flat_map(|stream| &stream.topics);
        try_join_all(topics.map(|topic| self.kafka.delete_topic(topic))).await?;
        Ok(())
    }
}

impl Bench {
    /// The answer to a query for one number.
    pub(crate) async fn number(&self, query: &str) -> Result<f64> {
        let query = format!("select ({query})::float8");
        Ok(self.client.query_one(&query, &[]).await?.get(0))
    }

    /// The bytes of WAL that the server has written so far.
    pub(crate) async fn wal(&self) -> Result<f64> {
        self.number("pg_current_wal_insert_lsn() - '0/0'").await
    }

    /// From now on, vacuum can remove nothing that is deleted.
    pub(crate) async fn hold_snapshot(&mut self) -> Result<()> {
        let holder = self.snapshot_holder.insert(self.database.connect().await?);
        let begin = "begin isolation level repeatable read; select from orders";
        Ok(holder.batch_execute(begin).await?)
    }

    pub(crate) async fn checkpoint(&self) -> Result<()> {
        Ok(self.client.batch_execute("checkpoint").await?)
    }
}
