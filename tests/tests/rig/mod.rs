//! A migrated database, a cluster, and the `oncebox` command aimed at both.
//!
//! A test in the suites `relay`, `managed`, `monitoring` and `interop` starts from [`Rig::new`],
//! or from [`Rig::on_postgres`] or [`Rig::on_kafka`] if it needs a server of its own.

#![allow(dead_code, reason = "each suite uses a part")]

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    process::Command,
};

use anyhow::{Result, ensure};
use oncebox_harness::{Database, Kafka, Postgres, Process, Record, eventually, run};
use oncebox_migrations::Schema;
use serde_json::Value;
use tokio_postgres::{Client, types::FromSqlOwned};

/// Short waits, so that tests can outlast them.
pub(crate) const BRISK: &str = "--lease 1s --timeout 3s";
const KEYS: i32 = 50;
const ONCEBOX: &str = env!("CARGO_BIN_EXE_oncebox-under-test");

pub(crate) struct Rig<'a> {
    /// Where the command is aimed. The test's own `client` stays where it began.
    pub(crate) database: Database,
    pub(crate) client: Client,
    pub(crate) kafka: &'a Kafka,
}

impl Rig<'static> {
    pub(crate) async fn new() -> Result<Self> {
        let (postgres, kafka) = tokio::try_join!(Postgres::shared(), Kafka::shared())?;
        Self::migrated(postgres, kafka).await
    }

    pub(crate) async fn on_postgres(postgres: &Postgres) -> Result<Self> {
        Self::migrated(postgres, Kafka::shared().await?).await
    }

    /// Its database is empty, without oncebox's schema.
    pub(crate) async fn unmigrated() -> Result<Self> {
        let (postgres, kafka) = tokio::try_join!(Postgres::shared(), Kafka::shared())?;
        Self::connect(postgres.database().await?, kafka).await
    }
}

impl<'a> Rig<'a> {
    pub(crate) async fn on_kafka(kafka: &'a Kafka) -> Result<Self> {
        Self::migrated(Postgres::shared().await?, kafka).await
    }

    /// The same cluster, with another database or login as it is.
    pub(crate) async fn at(&self, database: Database) -> Result<Self> {
        Self::connect(database, self.kafka).await
    }

    /// The same database, through a proxy, a pooler or a replica.
    pub(crate) async fn via(&self, port: u16) -> Result<Self> {
        self.at(self.database.via(port)).await
    }

    async fn migrated(postgres: &Postgres, kafka: &'a Kafka) -> Result<Self> {
        let mut rig = Self::connect(postgres.database().await?, kafka).await?;
        oncebox_migrations::migrate(&mut rig.client, &Schema::default()).await?;
        Ok(rig)
    }

    pub(crate) async fn connect(database: Database, kafka: &'a Kafka) -> Result<Self> {
        let client = database.connect().await?;
        Ok(Self {
            database,
            client,
            kafka,
        })
    }

    /// `oncebox` with these words as its arguments.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        self.program(ONCEBOX, arguments)
    }

    pub(crate) async fn oncebox(&self, arguments: &str) -> Result<String> {
        run(self.command(arguments)).await
    }

    pub(crate) async fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.oncebox(&format!("{arguments} --json")).await?,
        )?)
    }

    /// Runs a command that must end with this exit code, and returns all that it printed.
    pub(crate) async fn fails(&self, code: i32, arguments: &str) -> Result<String> {
        let process = Process::spawn("oncebox", self.command(arguments))?.quiet();
        let status = process.wait().await?;
        ensure!(status.code() == Some(code), "{status}: {}", process.log());
        Ok(process.log())
    }

    pub(crate) fn relay(&self, flags: &str) -> Result<Process> {
        Process::spawn("relay", self.command(&format!("relay {flags}")))
    }

    /// A relay that has taken the lease.
    pub(crate) async fn leader(&self, flags: &str) -> Result<Process> {
        let relay = self.relay(flags)?;
        relay.wait_for_log("leading").await?;
        Ok(relay)
    }

    /// A relay that has reached `fault`, such as `SIGKILL:claimed:2`.
    pub(crate) async fn struck_relay(&self, fault: &str, flags: &str) -> Result<Process> {
        let mut command = self.program(
            env!("CARGO_BIN_EXE_oncebox-with-fault"),
            &format!("relay {flags}"),
        );
        let relay = Process::spawn(fault, command.env("FAULT", fault))?;
        relay.wait_for_log("fault strikes").await?;
        Ok(relay)
    }

    pub(crate) fn program(&self, path: &str, arguments: &str) -> Command {
        let mut command = Command::new(path);
        command
            .env_clear()
            .env("DATABASE_URL", self.database.url())
            .env("KAFKA_BROKERS", self.kafka.brokers());
        command.envs(std::env::var("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
        command.args(arguments.split_whitespace());
        command
    }

    /// A topic of one partition that refuses batches above this size.
    pub(crate) async fn topic_limited_to(&self, bytes: usize) -> Result<String> {
        let limit = [("max.message.bytes", &*bytes.to_string())];
        self.kafka.topic_with(1, &limit).await
    }

    /// Stages one event for each number, which is its payload and picks its key.
    pub(crate) async fn stage(&self, topic: &str, numbers: Range<i32>) -> Result<()> {
        self.sql(&staging(topic, numbers)).await
    }

    pub(crate) async fn sql(&self, statements: &str) -> Result<()> {
        Ok(self.client.batch_execute(statements).await?)
    }

    pub(crate) async fn value<T: FromSqlOwned>(&self, query: &str) -> Result<T> {
        Ok(self.client.query_one(query, &[]).await?.try_get(0)?)
    }

    /// Waits until an SQL condition holds.
    pub(crate) async fn until(&self, condition: &str) -> Result<()> {
        let query = format!("select {condition}");
        eventually(condition, || self.value(&query)).await
    }

    pub(crate) async fn count(&self, table: &str) -> Result<i64> {
        self.value(&format!("select count(*) from oncebox.{table}"))
            .await
    }

    /// The topic's records, once at least `count` are there and no more can follow.
    pub(crate) async fn published(&self, topic: &str, count: usize) -> Result<Vec<Record>> {
        self.until(&format!(
            "not exists (select from oncebox.outbox where topic = '{topic}')"
        ))
        .await?;
        self.kafka.wait_for_records(topic, count).await
    }

    /// Checks that exactly the events `0..count` arrive, each once and in order for its key.
    pub(crate) async fn expect_once(&self, topic: &str, count: i32) -> Result<()> {
        let records = self.published(topic, count as usize).await?;
        check_once(&records, 0..count)
    }
}

/// The command aimed at nothing, with none of the caller's variables.
pub(crate) fn oncebox(arguments: &[&str]) -> Command {
    let mut command = Command::new(ONCEBOX);
    command.env_clear().args(arguments);
    command
}

pub(crate) fn staging(topic: &str, numbers: Range<i32>) -> String {
    format!(
        "select oncebox.stage('{topic}', n % {KEYS}, n::text) from generate_series({}, {}) n",
        numbers.start,
        numbers.end - 1
    )
}

/// Bypasses `stage`, which is too slow for a million rows in a test.
pub(crate) fn bulk(topic: &str, key: &str, payload: &str, rows: u32) -> String {
    format!(
        "insert into oncebox.outbox (id, topic, key, payload)
        select gen_random_uuid(), '{topic}', {key}, {payload} from generate_series(1, {rows}) n"
    )
}

pub(crate) fn check_once(records: &[Record], numbers: impl IntoIterator<Item = i32>) -> Result<()> {
    let mut missing: HashSet<i32> = numbers.into_iter().collect();
    let mut latest = HashMap::new();
    for record in records {
        let number: i32 = record.text().parse()?;
        ensure!(
            missing.remove(&number),
            "event {number} is a duplicate, or was never committed"
        );
        if let Some((before, partition)) = latest.insert(&record.key, (number, record.partition)) {
            ensure!(before < number, "event {number} came after {before}");
            ensure!(
                partition == record.partition,
                "event {number} left its key's partition"
            );
        }
    }
    ensure!(missing.is_empty(), "{} events are lost", missing.len());
    Ok(())
}

/// What an inbox lets through.
pub(crate) fn first_arrivals(mut records: Vec<Record>) -> Vec<Record> {
    let mut seen = HashSet::new();
    records.retain(|record| seen.insert(record.id().map(str::to_owned)));
    records
}

pub(crate) fn payloads(records: &[Record]) -> Vec<String> {
    records.iter().map(Record::text).collect()
}

/// SQL for about this many bytes that do not compress.
pub(crate) fn noise(bytes: usize) -> String {
    format!(
        "(select string_agg(sha256(i::text::bytea), '') from generate_series(1, {}) i)",
        bytes / 32
    )
}

/// The status and body of a reply from a relay's `--listen` port.
pub(crate) async fn http_get(port: u16, path: &str) -> Result<(u16, String)> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
    Ok((
        head.split(' ').nth(1).unwrap_or_default().parse()?,
        body.to_owned(),
    ))
}

/// The value of a metric without labels, if it has been reported yet.
pub(crate) async fn metric(port: u16, name: &str) -> Result<Option<f64>> {
    let (_, metrics) = http_get(port, "/metrics").await?;
    let value = metrics
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    Ok(value.map(str::parse).transpose()?)
}

/// The end of a query for the database's sessions, other than the one that asks.
pub(crate) const FROM_OTHER_SESSIONS: &str =
    "from pg_stat_activity where datname = current_database()
    and backend_type = 'client backend' and pid <> pg_backend_pid()";
