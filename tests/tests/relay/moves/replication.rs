//! Moves a database between two servers, and runs what `check` then advises.

use std::fs::File;

use anyhow::{Context, Result};
use oncebox_harness::{Database, Postgres, Process, eventually, run, scratch_folder};

use crate::rig::{Rig, payloads};

pub(super) const USE_TRANSACTION_IDS: &str = "do $$ begin for i in 1..500 loop
    perform set_config('synchronous_commit', 'off', true), pg_current_xact_id(); commit; end loop; end $$";

/// Two servers, and a database that has no rows yet on the second.
pub(super) struct Move {
    pub(super) old: Rig<'static>,
    pub(super) new: Rig<'static>,
    pub(super) topic: String,
    _servers: [Postgres; 2],
}

impl Move {
    pub(super) async fn prepare() -> Result<Self> {
        let logical = Postgres::builder().setting("wal_level", "logical").start();
        let (source, target) = tokio::try_join!(logical, Postgres::start())?;
        let old = Rig::on_postgres(&source).await?;
        let create = format!("create database {}", old.database.name());
        target.connect().await?.batch_execute(&create).await?;
        let new = old.via(target.port()).await?;
        copy(&old.database, &new.database, "--schema-only").await?;
        Ok(Self {
            topic: old.kafka.topic(1).await?,
            old,
            new,
            _servers: [source, target],
        })
    }

    /// Copies the rows, and keeps copying.
    pub(super) async fn subscribe(&self) -> Result<()> {
        self.old
            .sql("create publication move for all tables")
            .await?;
        // Each table's worker would otherwise wait for the one before.
        for statement in [
            "alter system set wal_retrieve_retry_interval = '10ms'",
            "select pg_reload_conf()",
            &format!(
                "create subscription move connection '{}' publication move",
                self.old.database.url()
            ),
        ] {
            self.new.sql(statement).await?;
        }
        let pending =
            "not exists (select from pg_subscription_rel where srsubstate not in ('s', 'r'))";
        self.new.until(pending).await
    }

    pub(super) async fn cut_over(&self) -> Result<()> {
        let state = "select (select array_agg(seq order by seq) from oncebox.outbox)::text
            is not distinct from $1 and (select stamp::text from oncebox.relay_lease) = $2";
        let rows: Option<String> = self
            .old
            .value("select array_agg(seq order by seq)::text from oncebox.outbox")
            .await?;
        let stamp: String = self
            .old
            .value("select stamp::text from oncebox.relay_lease")
            .await?;
        eventually("the new database has caught up", || async {
            Ok(self
                .new
                .client
                .query_one(state, &[&rows, &stamp])
                .await?
                .try_get(0)?)
        })
        .await?;
        self.new.sql("drop subscription move").await
    }

    /// Events 1 to 3 are gone, and 4 and 5 come with the move.
    pub(super) async fn with_two_pending() -> Result<Self> {
        let moved = Self::prepare().await?;
        stage(&moved.old, &moved.topic, 1..=5).await?;
        moved
            .old
            .sql("delete from oncebox.outbox where seq <= 3")
            .await?;
        moved.subscribe().await?;
        moved.cut_over().await?;
        Ok(moved)
    }

    pub(super) async fn expect(&self, numbers: impl Iterator<Item = i32>) -> Result<()> {
        let expected: Vec<_> = numbers.map(|number| number.to_string()).collect();
        let records = self.new.published(&self.topic, expected.len()).await?;
        assert_eq!(payloads(&records), expected);
        Ok(())
    }
}

pub(super) async fn copy(from: &Database, to: &Database, what: &str) -> Result<()> {
    let folder = scratch_folder("dump")?;
    let file = folder.path().join("dump.sql");
    std::fs::write(&file, run(from.pg_dump()?.arg(what)).await?)?;
    run(to.psql()?.stdin(File::open(file)?)).await.map(drop)
}

/// Stages each number in a transaction of its own, all with one key.
pub(super) async fn stage(
    rig: &Rig<'_>,
    topic: &str,
    numbers: impl IntoIterator<Item = i32>,
) -> Result<()> {
    for number in numbers {
        rig.sql(&format!("select oncebox.stage('{topic}', 'k', '{number}')"))
            .await?;
    }
    Ok(())
}

pub(super) fn set_aside(offset: i32) -> String {
    format!(
        "insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
        values ('c', '{offset}', 'k', true, 'failed', 1, 't', 0, {offset}, '')"
    )
}

/// What `check` objects to in the sequences.
pub(super) async fn faults(rig: &Rig<'_>) -> Result<Vec<String>> {
    let check = Process::spawn("check", rig.command("check --access outbox"))?.quiet();
    let (status, log) = (check.wait().await?, check.log());
    let faults = log
        .lines()
        .filter(|line| line.starts_with("FAIL  sequences"));
    let faults: Vec<_> = faults.map(str::to_owned).collect();
    assert!(faults.is_empty() || status.code() == Some(3), "{log}");
    Ok(faults)
}

/// Runs what `check` prints for this sequence.
pub(super) async fn mend(rig: &Rig<'_>, sequence: &str) -> Result<()> {
    let found = faults(rig).await?;
    let fault = found.iter().find(|fault| fault.contains(sequence));
    let fault = fault.with_context(|| format!("check does not name {sequence}: {found:?}"))?;
    rig.sql(fault.split_once("run: ").context("no advice")?.1)
        .await?;
    assert_eq!(faults(rig).await?, [""; 0]);
    Ok(())
}
