//! An application that keeps working while the schema is migrated.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use oncebox_harness::{Process, eventually, scratch_folder};

use super::Released;

/// A writer fails if it waits this long for a lock. The migration makes it wait for 2 s at most.
const LONGEST_WAIT: &str = "set lock_timeout = '7s'";

const STAGE: &str = "select oncebox.stage('{name}-load', {writer}, '{writer} {n}')";
const CLAIM: &str = "
    insert into oncebox.inbox (consumer, id, expires_at) values ('load', '{writer} {n}', now() + interval '1 day')
    on conflict do nothing returning oncebox.inbox_enter(null, null)";
const ACCEPT: &str = "
    select 1 / (oncebox.inbox_accept('load', '{{writer} {n}}', '{k}', '{0}', null, 60000, null, 30000))[1]";
const ACCEPT_IN_WINDOW: &str = "
    select 1 / (oncebox.inbox_accept('load', '{{writer}}', '{k}', '{{n}000}', 1000, 60000, null, 30000))[1]";
const NOTE: &str = "
    insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset) values ('load', 't', 0, {n})
    on conflict (consumer, topic, partition) do update set next_offset = {n}";
const MARK: &str = "
    insert into oncebox.inbox_attempts (consumer, topic, partition, kafka_offset, unfinished)
    values ('load', 't', 0, 0, 1) on conflict do nothing";
const VERSION: &str = "select from oncebox.schema_version";

/// Each writer's transaction, as the released programs wrote it. They take their tables in different orders.
const WRITERS: [&[&str]; 7] = [
    &[STAGE],
    &[CLAIM, STAGE],
    &[STAGE, ACCEPT],
    &[ACCEPT_IN_WINDOW, STAGE],
    &[VERSION, STAGE, CLAIM],
    &[NOTE, STAGE],
    &[MARK, STAGE],
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Migrator {
    Command,
    PlainSql,
}

/// Migrates behind a transaction that stays open for a while. Returns how many events each writer
/// has staged for the topic `load`.
pub(super) async fn migrate_under_load(old: &Released, migrator: Migrator) -> Result<Vec<u32>> {
    let (commits, done) = (WRITERS.map(|_| Cell::new(0)), Cell::new(false));
    let write = async |writer: usize| {
        let client = old.login("service").connect().await?;
        client.batch_execute(LONGEST_WAIT).await?;
        while !done.get() {
            let transaction = WRITERS[writer]
                .join(";")
                .replace("{name}", &old.name)
                .replace("{writer}", &writer.to_string())
                .replace("{n}", &commits[writer].get().to_string());
            let written = client.batch_execute(&transaction).await;
            written.with_context(|| format!("writer {writer} failed"))?;
            commits[writer].update(|n| n + 1);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        anyhow::Ok(())
    };
    let all_go_on = async || {
        let before = commits.each_ref().map(Cell::get);
        eventually("every writer commits", || async {
            Ok(commits
                .iter()
                .zip(before)
                .all(|(n, was)| n.get() > was + 20))
        })
        .await
    };
    let migrate = async {
        let rig = &old.rig;
        let open = old.login("service").connect().await?;
        open.batch_execute(&format!("begin; {CLAIM}")).await?;
        all_go_on().await?;
        let folder = scratch_folder("upgrade")?;
        let script = folder.path().join("upgrade.sql");
        let from: i32 = rig
            .value("select version from oncebox.schema_version")
            .await?;
        std::fs::write(&script, rig.oncebox(&format!("sql --from {from}")).await?)?;
        let process = match migrator {
            Migrator::Command => Process::spawn("migrate", rig.command("migrate"))?,
            Migrator::PlainSql => Process::spawn(
                "psql",
                rig.database.psql()?.arg("-1").arg("-f").arg(&script),
            )?,
        };
        rig.until(
            "exists (select from pg_locks join pg_database on oid = database
                     where datname = current_database() and relation = 'oncebox.inbox'::regclass
                       and (not granted or mode = 'ShareUpdateExclusiveLock'))",
        )
        .await?;
        all_go_on().await?;
        ensure!(process.exit_status().is_none(), "{}", process.log());
        open.batch_execute("commit").await?;
        ensure!(process.wait().await?.success(), "{}", process.log());
        all_go_on().await?;
        done.set(true);
        Ok(())
    };
    tokio::try_join!(try_join_all((0..WRITERS.len()).map(write)), migrate)?;
    Ok(commits.map(Cell::into_inner).into())
}
