//! The everyday ways to get an empty database for tests, which keep the tables and lose the history.

use anyhow::Result;
use oncebox_harness::{Database, run, scratch_folder};
use oncebox_migrations::{Schema, migrate};

use crate::{empty, failure, migrated, oncebox};

const TRUNCATE_ALL: &str = "do $$ begin execute (
    select 'truncate ' || string_agg(format('%I.%I', schemaname, tablename), ', ') || ' restart identity cascade'
    from pg_tables where schemaname = 'oncebox'); end $$";

async fn schema_only_copy(of: &Database) -> Result<Database> {
    let (folder, (copy, _)) = (scratch_folder("dump")?, empty().await?);
    let dump = folder.path().join("dump.sql");
    run(of.pg_dump()?.args(["--schema-only", "-f"]).arg(&dump)).await?;
    run(copy.psql()?.arg("-f").arg(&dump)).await?;
    Ok(copy)
}

#[tokio::test]
async fn a_schema_only_copy_and_a_truncated_schema_are_up_to_date_and_work() -> Result<()> {
    let (truncated, client) = migrated().await?;
    let copy = schema_only_copy(&truncated).await?;
    client.batch_execute(TRUNCATE_ALL).await?;
    for database in [copy, truncated] {
        let says = async |command| run(oncebox(&database, command)).await;
        assert!(says("migrate").await?.contains("up to date"));
        let using = "select oncebox.stage('t', 'k', 'v'), oncebox.schedule('t', 'k', 'v', now()),
            oncebox.claim('c', 'id')";
        database.connect().await?.batch_execute(using).await?;
        says("pause").await?;
        assert!(says("status").await?.contains("has been paused"));
        for command in ["resume", "prune --consumer c", "timers list", "history"] {
            says(command).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_earlier_release_s_schema_is_upgraded_without_its_history() -> Result<()> {
    for (dump, steps) in [("schema-1.sql", &[2, 3][..]), ("schema-2.sql", &[3])] {
        let (old, _) = empty().await?;
        let dump = format!("{}/tests/relay/upgrade/{dump}", env!("CARGO_MANIFEST_DIR"));
        run(old.psql()?.arg("-f").arg(dump)).await?;
        let mut client = schema_only_copy(&old).await?.connect().await?;
        assert_eq!(migrate(&mut client, &Schema::default()).await?, steps);
        assert_eq!(migrate(&mut client, &Schema::default()).await?, [0; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn a_lost_history_hides_no_rename_and_flyway_s_table_is_no_version_of_ours() -> Result<()> {
    let (database, client) = migrated().await?;
    client.batch_execute(TRUNCATE_ALL).await?;
    let others = "alter schema oncebox rename to renamed;
        create schema shop; create table shop.schema_version as select 3 as version";
    client.batch_execute(others).await?;
    let renamed = failure(&database, "migrate --schema renamed").await?;
    assert!(renamed.contains("was renamed"), "{renamed}");
    let taken = failure(&database, "migrate --schema shop").await?;
    assert!(taken.contains("choose another schema"), "{taken}");
    Ok(())
}
