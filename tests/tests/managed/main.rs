//! The infrastructure that people really have: poolers, TLS, failover strings, grants and ACLs.

mod certificates;
mod consumer;
mod kafka_acls;
mod kafka_checks;
mod kafka_logins;
mod postgres_hosts;
mod postgres_tls;
mod restricted_postgres;
mod secure_broker;

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{Database, Kafka, Postgres, Process, eventually};
use oncebox_migrations::{Schema, migrate};
use tokio_postgres::Client;

use crate::certificates::Files;

/// The real command, with none of the caller's variables.
fn oncebox(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox-under-test"));
    command.env_clear().args(arguments);
    command
}

/// Runs an `oncebox check`, which may object only to the shared server's not syncing its commits.
async fn assert_checks_pass(check: &mut Command) -> Result<()> {
    let check = Process::spawn("check", check)?.quiet();
    check.wait().await?;
    let report = check.log();
    let objects = |line: &str| line.starts_with("FAIL") && !line.contains("fsync");
    assert!(
        report.contains("grants") && !report.lines().any(objects),
        "{report}"
    );
    Ok(())
}

/// A migrated database and a topic, for a relay to carry events between.
struct Route<'a> {
    database: Database,
    client: Client,
    kafka: &'a Kafka,
    topic: String,
    files: Files,
}

impl<'a> Route<'a> {
    async fn to(kafka: &'a Kafka) -> Result<Self> {
        let database = Postgres::shared().await?.database().await?;
        let mut client = database.connect().await?;
        migrate(&mut client, &Schema::default()).await?;
        let (topic, files) = (kafka.topic(1).await?, Files::new()?);
        Ok(Self {
            database,
            client,
            kafka,
            topic,
            files,
        })
    }

    /// A relay that knows of Kafka only from a file with these properties.
    fn relay(&self, properties: &str, arguments: &[&str]) -> Result<Process> {
        Process::spawn("relay", self.command("relay", properties)?.args(arguments))
    }

    fn command(&self, name: &str, properties: &str) -> Result<Command> {
        let file = self
            .files
            .write(&format!("{name}.properties"), properties)?;
        let mut command = oncebox(&[name, "--kafka-config", &file]);
        command.env("DATABASE_URL", self.database.url());
        Ok(command)
    }

    async fn stage(&self, topic: &str, payload: &str) -> Result<()> {
        let stage = "select oncebox.stage($1, 'key', $2::text)";
        Ok(self
            .client
            .execute(stage, &[&topic, &payload])
            .await
            .map(drop)?)
    }

    /// Stages an event, and waits until it is the last on the topic.
    async fn carry(&self, payload: &str) -> Result<()> {
        self.stage(&self.topic, payload).await?;
        self.wait_for(payload).await
    }

    async fn wait_for(&self, payload: &str) -> Result<()> {
        let arrived = || async {
            let pending = "select from oncebox.outbox where topic = $1";
            if !self.client.query(pending, &[&self.topic]).await?.is_empty() {
                return Ok(false);
            }
            let records = self.kafka.read_committed(&self.topic).await?;
            Ok(records.last().is_some_and(|last| last.text() == payload))
        };
        eventually(&format!("{payload:.40} is published"), arrived).await
    }

    /// Leaves a batch on record, as a crash does, so that the next relay has to read its marker.
    async fn leave_a_batch(&self, name: &str) -> Result<()> {
        let record = "insert into oncebox.relay_batch (token, marker_name, bounds) \
            values (gen_random_uuid(), $1, '{}')";
        Ok(self.client.execute(record, &[&name]).await.map(drop)?)
    }
}
