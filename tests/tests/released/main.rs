//! The released programs, beside today's. `.ci/released` builds them and runs this.

mod dump;
mod history;
mod rolling_upgrade;

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};
use oncebox_harness::{Database, Kafka, Postgres, Process, eventually, run};
use tokio_postgres::{Client, types::FromSqlOwned};

/// What `inbox-service` writes to.
const SERVICE_TABLES: &str = "
    create table effects (n bigint generated always as identity, key bytea, value bytea);
    create table mended ();
    create sequence tries";

#[derive(Clone, Copy, Debug)]
enum Release {
    Old,
    New,
}

impl Release {
    fn program(self, name: &str, built_now: &str) -> Result<Command> {
        let mut command = Command::new(match self {
            Self::New => PathBuf::from(built_now),
            Self::Old => {
                let folder = std::env::var_os("ONCEBOX_TEST_RELEASED");
                PathBuf::from(folder.context("run this through .ci/released")?).join(name)
            }
        });
        command.env_clear();
        Ok(command)
    }
}

/// A database that the released command has migrated, and a cluster.
struct World {
    database: Database,
    client: Client,
    kafka: &'static Kafka,
    _postgres: Postgres,
}

impl World {
    async fn new() -> Result<Self> {
        // `check` fails on the shared server, which does not sync.
        let postgres = Postgres::builder().setting("fsync", "on").start();
        let (postgres, kafka) = tokio::try_join!(postgres, Kafka::shared())?;
        let database = postgres.database().await?;
        let world = Self {
            client: database.connect().await?,
            database,
            kafka,
            _postgres: postgres,
        };
        world.sql(SERVICE_TABLES).await?;
        world.oncebox(Release::Old, "migrate").await?;
        let version = "select version from oncebox.schema_version";
        assert_eq!(world.value::<i32>(version).await?, 2);
        Ok(world)
    }

    fn command(&self, release: Release, arguments: &str) -> Result<Command> {
        let built_now = env!("CARGO_BIN_EXE_oncebox-under-test");
        let mut command = release.program("oncebox-under-test", built_now)?;
        command
            .env("DATABASE_URL", self.database.url())
            .env("KAFKA_BROKERS", self.kafka.brokers())
            .args(arguments.split_whitespace());
        Ok(command)
    }

    async fn oncebox(&self, release: Release, arguments: &str) -> Result<String> {
        run(self.command(release, arguments)?).await
    }

    fn spawn(&self, release: Release, arguments: &str) -> Result<Process> {
        let name = format!("{release:?} oncebox {arguments}");
        Process::spawn(&name, self.command(release, arguments)?)
    }

    /// The scripted consumer. `arguments` begin with its name and its topic.
    fn consumer(&self, release: Release, arguments: &str) -> Result<Process> {
        let built_now = env!("CARGO_BIN_EXE_inbox-service");
        let mut command = release.program("inbox-service", built_now)?;
        command
            .args([self.database.url(), self.kafka.brokers()])
            .args(arguments.split_whitespace())
            .args(["-X", "session.timeout.ms", "6000"])
            .args(["-X", "heartbeat.interval.ms", "300"]);
        Process::spawn(&format!("{release:?} consumer"), command)
    }

    async fn sql(&self, statements: &str) -> Result<()> {
        Ok(self.client.batch_execute(statements).await?)
    }

    async fn value<T: FromSqlOwned>(&self, query: &str) -> Result<T> {
        Ok(self.client.query_one(query, &[]).await?.try_get(0)?)
    }

    /// Waits until an SQL condition holds.
    async fn until(&self, condition: &str) -> Result<()> {
        let query = format!("select {condition}");
        eventually(condition, || self.value(&query)).await
    }
}
