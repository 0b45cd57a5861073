//! `migrations/current` shows what the migrations build.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::Result;
use oncebox_harness::{Database, run};

use crate::{empty, migrated};

#[tokio::test]
async fn the_readable_schema_equals_what_the_migrations_build() -> Result<()> {
    let (readable, client) = empty().await?;
    // So that the order of the functions does not matter.
    let preamble = "create schema oncebox; set check_function_bodies = off";
    client.batch_execute(preamble).await?;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../migrations/current");
    for part in ["tables", "functions"] {
        for file in fs::read_dir(folder.join(part))? {
            let sql = fs::read_to_string(file?.path())?;
            client.batch_execute(&sql).await?;
        }
    }

    let (shown, built) = (
        objects(&readable).await?,
        objects(&migrated().await?.0).await?,
    );
    assert!(
        built
            .iter()
            .any(|text| text.contains("FUNCTION oncebox.stage"))
    );
    let only_in = |a: &BTreeSet<String>, b| a.difference(b).cloned().collect::<String>();
    assert!(
        shown == built,
        "only in migrations/current:\n{}\nonly after the migrations:\n{}",
        only_in(&shown, &built),
        only_in(&built, &shown)
    );
    Ok(())
}

/// The definition of each object in the schema.
async fn objects(database: &Database) -> Result<BTreeSet<String>> {
    let mut dump = database.pg_dump()?;
    dump.args(["--schema-only", "--no-privileges", "--schema=oncebox"]);
    let dump = run(dump).await?.replace("\"oncebox\"", "oncebox");
    let (objects, _) = dump
        .split_once("-- PostgreSQL database dump complete")
        .unwrap();
    let objects = objects.split("\n-- Name: ").skip(1);
    Ok(objects.map(String::from).collect())
}
