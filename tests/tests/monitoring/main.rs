//! What other tools read from us: Prometheus, Grafana's queries, and the CloudEvents SDK.
//! Needs `prometheus` and `promtool`.

mod cloud_events;
mod metrics;

use anyhow::Result;
use oncebox_harness::{Database, Kafka, Postgres, Process};
use oncebox_migrations::{Schema, migrate};

/// A migrated database, and a relay on it.
async fn relayed_database(flags: &[&str]) -> Result<(Database, Process)> {
    let database = Postgres::shared().await?.database().await?;
    migrate(&mut database.connect().await?, &Schema::default()).await?;
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_oncebox-under-test"));
    command
        .env_clear()
        .env("DATABASE_URL", database.url())
        .env("KAFKA_BROKERS", Kafka::shared().await?.brokers());
    Ok((
        database,
        Process::spawn("relay", command.arg("relay").args(flags))?,
    ))
}
