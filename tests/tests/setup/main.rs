//! The command line, installing the schema, and staging into it. These need Postgres alone.

mod bytes_as_text;
mod claiming_from_sql;
mod command_line;
mod exiting;
mod migrating;
mod nesting;
mod scheduling;
mod session_settings;
mod spellings;
mod staging_from_rust;
mod staging_from_sql;
mod test_databases;
mod user_files;

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{Database, Postgres, run};
use oncebox_migrations::Schema;
use tokio_postgres::Client;

async fn empty() -> Result<(Database, Client)> {
    let database = Postgres::shared().await?.database().await?;
    let client = database.connect().await?;
    Ok((database, client))
}

async fn migrated() -> Result<(Database, Client)> {
    let (database, mut client) = empty().await?;
    oncebox_migrations::migrate(&mut client, &Schema::default()).await?;
    Ok((database, client))
}

/// Waits until `count` sessions on this database are blocked on a lock.
async fn until_blocked(client: &Client, count: i64) -> Result<()> {
    let blocked = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";
    oncebox_harness::eventually("sessions are blocked", || async {
        Ok(client.query_one(blocked, &[]).await?.get::<_, i64>(0) == count)
    })
    .await
}

fn oncebox(database: &Database, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox-under-test"));
    command
        .env_clear()
        .env("DATABASE_URL", database.url())
        .args(arguments.split(' '));
    command
}

async fn failure(database: &Database, arguments: &str) -> Result<String> {
    Ok(format!(
        "{:#}",
        run(oncebox(database, arguments))
            .await
            .expect_err("the command must fail")
    ))
}
