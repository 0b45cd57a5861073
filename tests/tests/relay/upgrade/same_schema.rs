//! An upgrade ends in the schema that a fresh install has, and leaves the user's own choices alone.

use std::collections::BTreeSet;

use anyhow::Result;
use oncebox_harness::run;

use super::Released;
use crate::rig::Rig;

/// The definition of each object in the schema.
async fn objects(rig: &Rig<'_>) -> Result<BTreeSet<String>> {
    let mut dump = rig.database.pg_dump()?;
    dump.args(["--schema-only", "--no-privileges", "--schema=oncebox"]);
    let dump = run(dump).await?;
    let end = dump.find("-- PostgreSQL database dump complete").unwrap();
    let objects = dump[..end].split("\n-- Name: ").skip(1);
    Ok(objects.map(String::from).collect())
}

#[tokio::test]
async fn every_upgrade_ends_in_the_schema_of_a_fresh_install() -> Result<()> {
    let fresh = objects(&Rig::new().await?).await?;
    assert!(fresh.iter().any(|text| text.contains("oncebox.stage(")));
    for version in [1, 2] {
        let rig = Released::load(version).await?.rig;
        rig.oncebox("migrate").await?;
        let upgraded = objects(&rig).await?;
        let differing = fresh.symmetric_difference(&upgraded).cloned();
        assert_eq!(differing.collect::<String>(), "", "from schema {version}");
        // A program of schema 1 reads this whenever it connects, and then does no more work.
        let oldest = "select oldest_compatible from oncebox.schema_version";
        assert_eq!(rig.value::<i32>(oldest).await?, 2);
    }
    Ok(())
}

#[tokio::test]
async fn grants_and_revocations_by_hand_survive_and_a_reader_can_still_read() -> Result<()> {
    let old = Released::load(2).await?;
    let (rig, name) = (&old.rig, &old.name);
    let stage = "oncebox.stage(text, anycompatible, text, jsonb, uuid, integer, boolean)";
    rig.sql(&format!(
        "create role \"{name}_reader\" login password 'p';
         grant usage on schema oncebox to \"{name}_reader\";
         grant select on all tables in schema oncebox to \"{name}_reader\";
         grant execute on function {stage} to \"{name}_reader\";
         revoke all on oncebox.outbox_timer from \"{name}_outbox\";
         create view depends_on_stage as select oncebox.stage('t', 'k', 'v')"
    ))
    .await?;
    rig.oncebox("migrate").await?;
    let may = format!(
        "select array[
            has_function_privilege('{name}_reader', '{stage}', 'execute'),
            has_table_privilege('{name}_reader', 'oncebox.clock_look', 'insert, update, delete'),
            has_table_privilege('{name}_outbox', 'oncebox.outbox_timer', 'select, insert')]"
    );
    assert_eq!(rig.value::<Vec<bool>>(&may).await?, [true, false, false]);
    let reader = old.rig_of("reader").await?;
    reader.oncebox("status").await?;
    reader.oncebox("consumers").await.map(drop)
}

#[tokio::test]
async fn a_role_that_only_prunes_gets_the_clocks_rights() -> Result<()> {
    let old = Released::load(2).await?;
    let (rig, role) = (&old.rig, format!("{}_pruner", old.name));
    let grant = format!("create role \"{role}\"; grant delete on oncebox.inbox to \"{role}\"");
    rig.sql(&grant).await?;
    rig.oncebox("migrate").await?;
    let may = format!("select has_table_privilege('{role}', 'oncebox.clock_skip', 'insert')");
    assert!(rig.value::<bool>(&may).await?);
    Ok(())
}

#[tokio::test]
async fn a_released_schema_that_was_renamed_or_has_an_edited_history_is_refused() -> Result<()> {
    let edit = |change| format!("update oncebox.schema_history set {change} where version = 2");
    let rename = "alter schema oncebox rename to other";
    for (change, schema) in [
        (edit("checksum = '7'"), "oncebox"),
        (edit("checksum = null"), "oncebox"),
        (edit("name = 'theirs'"), "oncebox"),
        (rename.into(), "other"),
        // Only the functions still tell the former name.
        (
            format!("update oncebox.schema_history set checksum = '7'; {rename}"),
            "other",
        ),
    ] {
        let rig = Released::load(2).await?.rig;
        rig.sql(&change).await?;
        let refusal = rig.oncebox(&format!("migrate --schema {schema}")).await;
        let refusal = format!("{:#}", refusal.unwrap_err());
        assert!(
            refusal.contains("renamed or its history was edited"),
            "{refusal}"
        );
    }
    Ok(())
}
