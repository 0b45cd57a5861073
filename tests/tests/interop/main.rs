//! oncebox beside the Java world's real programs. It takes minutes, so it has its own command:
//! `cargo test --workspace --test interop`.

mod handover;
mod same_record;
mod streams;

use std::process::Command;

use anyhow::{Context, Result};
use oncebox_harness::{Database, Debezium, Jvm, Kafka, Postgres, Process};
use oncebox_migrations::{Schema, migrate};
use tokio::sync::OnceCell;

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";

/// Debezium's servers, shared by the tests.
struct Servers {
    postgres: Postgres,
    kafka: &'static Kafka,
    debezium: Debezium,
}

impl Servers {
    async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Servers> = OnceCell::const_new();
        let start = || async {
            let kafka = Kafka::shared().await?;
            let postgres = Postgres::builder().setting("wal_level", "logical").start();
            let (postgres, debezium) =
                tokio::try_join!(postgres, Debezium::start(kafka, Jvm::Frugal, false))?;
            Ok(Self {
                postgres,
                kafka,
                debezium,
            })
        };
        SHARED.get_or_try_init(start).await
    }

    /// A database with both outboxes.
    async fn database(&self) -> Result<Database> {
        let database = migrated(&self.postgres).await?;
        database
            .connect()
            .await?
            .batch_execute(guide_sql("Debezium's table")?)
            .await?;
        Ok(database)
    }
}

async fn migrated(postgres: &Postgres) -> Result<Database> {
    let database = postgres.database().await?;
    migrate(&mut database.connect().await?, &Schema::default()).await?;
    Ok(database)
}

fn relay(database: &Database, kafka: &Kafka) -> Result<Process> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox-under-test"));
    command.env_clear().args(["relay", "--lease", "2s"]);
    command.args([
        "--database-url",
        &database.url(),
        "--brokers",
        &kafka.brokers(),
    ]);
    Process::spawn("relay", command)
}

/// The block of docs/guides/debezium.md that opens with this comment.
fn guide_sql(comment: &str) -> Result<&'static str> {
    let guide = include_str!("../../../docs/guides/debezium.md");
    let mut blocks = guide
        .split("```")
        .filter_map(|block| block.strip_prefix("sql\n"));
    let block = blocks.find(|sql| sql.trim_start().starts_with(&format!("-- {comment}\n")));
    block.with_context(|| format!("the guide has no SQL for {comment:?}"))
}
