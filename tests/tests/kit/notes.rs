//! A kit with a table in which handlers note their work.

use anyhow::Result;
use deadpool_postgres::Pool;
use oncebox_harness::Postgres;
use oncebox_inbox::{Consumer, ConsumerBuilder, Inbox};
use oncebox_testkit::Kit;

pub(crate) const NOTES: &str =
    "create table notes (number bigint generated always as identity, key text, note text)";

pub(crate) async fn kit() -> Result<Kit> {
    let kit = Kit::start_on(&Postgres::shared().await?.database().await?.url()).await?;
    kit.execute(NOTES).await?;
    Ok(kit)
}

pub(crate) fn consumer(kit: &Kit, name: &str) -> ConsumerBuilder<Pool> {
    Consumer::builder(Inbox::new(kit.pool(), name), "unused")
}

pub(crate) async fn note(
    tx: &deadpool_postgres::Transaction<'_>,
    key: &str,
    note: impl ToString + Send,
) -> Result<(), oncebox_inbox::Failure> {
    let note = note.to_string();
    tx.execute(
        "insert into notes (key, note) values ($1, $2)",
        &[&key, &note],
    )
    .await?;
    Ok(())
}

/// Each as `key: note`, in the order of their commits.
pub(crate) async fn notes(pool: &Pool) -> Result<Vec<String>> {
    let rows = pool
        .get()
        .await?
        .query("select key || ': ' || note from notes order by number", &[])
        .await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}
