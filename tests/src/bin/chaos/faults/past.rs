//! The branch's database goes back to a backup, and its clock steps.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::{Database, Postgres, Replication, eventually, run, scratch_folder};
use tokio::time::Instant;
use uuid::Uuid;

use super::Faults;
use super::catalog::{Backup, Fault, seconds};
use crate::branch::Branch;
use crate::feed::{ORDERS, Restore};
use crate::stop::{Stop, comes_true, go_on_at};

const HOUR: i64 = 3600;
/// Beyond the inbox's retention, and a topic's.
const EIGHT_DAYS: i64 = 8 * 24 * HOUR;
/// Another lane may have stopped the consumers, so a restore waits no longer for work to take back.
const WAIT_LIMIT: Duration = Duration::from_secs(30);

const ENTRIES: &str = "select entry from ledger";
const PENDING: &str =
    "select (convert_from(payload, 'utf8')::json ->> 'entry')::bigint from oncebox.outbox";

pub(super) fn faults() -> Vec<Fault> {
    let restores = [Backup::Files, Backup::Files, Backup::Dump].map(Fault::Restore);
    let steps = [EIGHT_DAYS, -HOUR, -EIGHT_DAYS].map(Fault::StepClock);
    let growths = [Backup::Files, Backup::Dump].map(Fault::GrowAndRestore);
    [&restores[..], &growths, &steps].concat()
}

impl Faults<'_> {
    pub(super) async fn restore(
        &self,
        backup: Backup,
        grows: bool,
        random: &mut Rng,
        stop: &Stop,
    ) -> Result<bool> {
        // A consumer rightly refuses a backup from before its first start.
        for topic in ORDERS {
            if self.workload.pen(topic, stop).await.is_none() {
                return Ok(false);
            }
        }
        let branch = self.system.branch()?;
        let (server, database) = (&mut *branch.postgres.lock().await, branch.database());
        let go_on = async {
            if grows {
                self.grow(ORDERS[random.usize(..ORDERS.len())], stop)
                    .await?;
            }
            work_and_close(branch, random, stop).await
        };
        let before = match backup {
            Backup::Files => {
                let copy = server.replica(Replication::Asynchronous).await?;
                copy.stop().await?;
                let before = go_on.await?;
                server.crash().await?;
                copy.restart().await?;
                copy.promote().await?;
                branch.route_to(&copy);
                *server = copy;
                before
            }
            Backup::Dump => {
                let folder = scratch_folder("dump")?;
                let file = folder.path().join("dump.sql");
                std::fs::write(&file, run(database.pg_dump()?).await?)?;
                let before = go_on.await?;
                let (client, name) = (server.connect().await?, database.name());
                (client.batch_execute(&format!("drop database {name} with (force)"))).await?;
                (client.batch_execute(&format!("create database {name}"))).await?;
                run(database.psql()?.arg("--file").arg(file)).await?;
                before
            }
        };
        let restore = Restore {
            taken_back: &before - &entries(&branch.database(), ENTRIES).await?,
            pending: entries(&branch.database(), PENDING).await?,
        };
        (self.workload).testify(|testimony| testimony.restores.push(restore));
        branch.proxy.restore();
        Ok(true)
    }

    /// Adds a partition, and waits until the consumer has got somewhere in it.
    async fn grow(&self, topic: &'static str, stop: &Stop) -> Result<()> {
        let Some(mut pen) = self.workload.pen(topic, stop).await else {
            return Ok(());
        };
        let turn = self.turn_with_brokers().await?;
        let added = pen.add_partition().await?;
        pen.send(10, Some(added), None).await?;
        drop((pen, turn));
        let is_read = async || {
            let offsets = self.system.stored_offsets(topic).await?;
            Ok(offsets.get(added as usize).is_some_and(|next| *next > 0))
        };
        // It looks for new partitions every 30 s.
        comes_true(2 * WAIT_LIMIT, stop, is_read).await;
        Ok(())
    }

    pub(super) async fn step_clock(
        &self,
        offset: i64,
        random: &mut Rng,
        mut stop: Stop,
    ) -> Result<bool> {
        let server = self.system.branch()?.postgres.lock().await;
        self.set_clock(&server, 0, offset).await?;
        // Ahead, it lasts until every consumer has pruned.
        let length = seconds(random, if offset > 0 { 35..45 } else { 5..15 });
        go_on_at(Instant::now() + length, &mut stop).await;
        self.set_clock(&server, offset, 0).await.map(|()| true)
    }

    /// Before a step back the relay dies, and leaves a lease that then seems to last for long.
    async fn set_clock(&self, server: &Postgres, from: i64, to: i64) -> Result<()> {
        if to > from {
            return server.offset_clock(to).await;
        }
        let branch = self.system.branch()?;
        let client = branch.database().connect().await?;
        let holder = async || {
            let row = client.query_one("select holder from oncebox.relay_lease", &[]);
            anyhow::Ok(row.await?.get::<_, Option<Uuid>>(0))
        };
        branch.relay.kill();
        let dead = holder().await?;
        server.offset_clock(to).await?;
        branch.relay.start()?;
        let is_taken = || async { Ok(holder().await?.is_some_and(|now| Some(now) != dead)) };
        if eventually("a relay takes over", is_taken).await.is_err() {
            (self.workload).testify(|testimony| testimony.stuck_leases.push(from - to));
        }
        Ok(())
    }
}

/// Lets the branch work for a while, shuts everyone out, and returns what its ledger holds.
async fn work_and_close(branch: &Branch, random: &mut Rng, stop: &Stop) -> Result<HashSet<i64>> {
    const OTHERS: &str = "
        select from pg_stat_activity where backend_type = 'client backend' and usename <> user";
    let database = branch.database();
    let enough = entries(&database, ENTRIES).await?.len() + random.usize(10..40);
    let has_worked = async || Ok(entries(&database, ENTRIES).await?.len() >= enough);
    comes_true(WAIT_LIMIT, stop, has_worked).await;
    branch.proxy.refuse();
    let client = database.connect().await?;
    let have_left = || async { Ok(client.query(OTHERS, &[]).await?.is_empty()) };
    eventually("no commit is under way", have_left).await?;
    entries(&database, ENTRIES).await
}

async fn entries(database: &Database, sql: &str) -> Result<HashSet<i64>> {
    let rows = database.connect().await?.query(sql, &[]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}
