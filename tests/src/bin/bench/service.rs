//! An idempotent consumer in a process of its own, on oncebox or on Spring.
//!
//! For each message it records the id, inserts an order and stages an event, in one transaction.

use std::{os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result};
use deadpool_postgres::{Manager, Pool, Transaction};
use oncebox_harness::{Database, Jars, Jvm};
use oncebox_inbox::{Consumer, Failure, Inbox, Message, shutdown_signal};
use oncebox_outbox::{Event, Outbox};
use tokio_postgres::NoTls;

/// The name under which this program acts as the service.
pub(crate) const NAME: &str = "service";
pub(crate) const SPRING_VERSION: &str = "4.2.1";
/// Also the number of partitions, since Spring has a thread for each.
pub(crate) const HANDLERS: usize = 16;
const BATCH: usize = 500;

const ORDER: &str = "insert into orders values ($1, 'an order')";
const ORDERS: &str = "insert into orders select unnest($1::bigint[]), 'an order'";

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) enum Contender {
    Oncebox,
    OnceboxShared,
    OnceboxBatches,
    SpringJpa,
    SpringJdbc,
    SpringBatches,
}

impl Contender {
    pub(crate) async fn command(
        self,
        database: &Database,
        brokers: &str,
        topic: &str,
        jvm: Jvm,
    ) -> Result<Command> {
        let (starter, class) = match self {
            Self::SpringJpa => ("data-jpa", "JpaService"),
            Self::SpringJdbc | Self::SpringBatches => ("jdbc", "JdbcService"),
            _ => {
                let mut command = Command::new("/proc/self/exe");
                command.arg0(NAME).env_clear().args([
                    &format!("{self:?}"),
                    &database.url(),
                    brokers,
                    topic,
                ]);
                return Ok(command);
            }
        };
        let source = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("src/bin/bench/spring/{class}.java"));
        let jars = Jars::from_pom(&pom(starter)).await?;
        let mut command = jars.with_source(&source).await?.java(jvm)?;
        // On few cores, this collector costs the least CPU and memory.
        command.args([
            "-Xms64m",
            "-Xmx512m",
            "-XX:-UseG1GC",
            "-XX:+UseSerialGC",
            &format!("spring.{class}"),
        ]);
        let is_batch = self == Self::SpringBatches;
        let config = database.config();
        command.args([
            format!("--topic={topic}"),
            format!("--batches={is_batch}"),
            format!("--spring.datasource.url=jdbc:postgresql://{}/{}", database.address(), database.name()),
            format!("--spring.datasource.username={}", config.get_user().unwrap_or_default()),
            format!("--spring.datasource.hikari.maximum-pool-size={}", HANDLERS + 1),
            format!("--spring.kafka.bootstrap-servers={brokers}"),
            format!("--spring.kafka.consumer.group-id={}", database.name()),
            format!("--spring.kafka.consumer.max-poll-records={BATCH}"),
            format!("--spring.kafka.listener.concurrency={HANDLERS}"),
            "--spring.kafka.consumer.auto-offset-reset=earliest".into(),
            "--spring.kafka.consumer.isolation-level=read-committed".into(),
            "--spring.kafka.consumer.value-deserializer=org.apache.kafka.common.serialization.ByteArrayDeserializer".into(),
            "--spring.main.banner-mode=off".into(),
            "--logging.level.root=warn".into(),
        ]);
        if self != Self::SpringJpa {
            command.args([
                "--spring.datasource.hikari.auto-commit=false",
                "--spring.datasource.hikari.data-source-properties.prepareThreshold=1",
                "--spring.kafka.consumer.properties.enable.metrics.push=false",
            ]);
        }
        Ok(command)
    }
}

fn pom(starter: &str) -> String {
    let dependency = |group: &str, artifact: &str| {
        format!(
            "<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId></dependency>\n"
        )
    };
    let starters = [starter, "kafka"].map(|name| {
        dependency(
            "org.springframework.boot",
            &format!("spring-boot-starter-{name}"),
        )
    });
    format!(
        "<project><modelVersion>4.0.0</modelVersion>\n\
         <parent><groupId>org.springframework.boot</groupId>\n\
         <artifactId>spring-boot-starter-parent</artifactId><version>{SPRING_VERSION}</version></parent>\n\
         <groupId>oncebox</groupId><artifactId>spring</artifactId><version>1</version>\n\
         <dependencies>\n{}{}</dependencies></project>\n",
        starters.concat(),
        dependency("org.postgresql", "postgresql")
    )
}

/// oncebox's side, at its defaults.
#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, contender, url, brokers, topic] =
        arguments.first_chunk().context("too few arguments")?;
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(HANDLERS + 1);
    let consumer = Consumer::builder(Inbox::new(pool.build()?, topic), brokers).topic(topic);
    let consumer = match contender.as_str() {
        "Oncebox" => consumer.build(handle),
        "OnceboxShared" => consumer.share_transactions(BATCH).build(handle),
        _ => consumer.build_batch(BATCH, handle_all),
    };
    Ok(consumer?.run(shutdown_signal()).await?)
}

async fn handle(tx: &Transaction<'_>, message: &Message) -> Result<(), Failure> {
    tx.execute(&tx.prepare_cached(ORDER).await?, &[&number(message)?])
        .await?;
    Outbox::new().stage(tx, copy(message)).await?;
    Ok(())
}

async fn handle_all(tx: &Transaction<'_>, messages: &[Message]) -> Result<(), Failure> {
    let numbers = messages.iter().map(number).collect::<Result<Vec<_>, _>>()?;
    tx.execute(&tx.prepare_cached(ORDERS).await?, &[&numbers])
        .await?;
    Outbox::new()
        .stage_all(tx, messages.iter().map(copy).collect::<Vec<_>>())
        .await?;
    Ok(())
}

fn number(message: &Message) -> Result<i64, Failure> {
    let digits = message
        .payload()
        .and_then(|payload| payload.get(..crate::workload::FIELD));
    Ok(str::from_utf8(digits.unwrap_or_default())?.parse()?)
}

fn copy(message: &Message) -> Event {
    Event::new("orders", message.payload().unwrap_or_default())
        .key(message.key().unwrap_or_default())
}
