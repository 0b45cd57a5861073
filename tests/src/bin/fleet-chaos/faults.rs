//! What goes wrong. Lists, members and plain relays stay as a fault leaves them, so faults overlap.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use oncebox_harness::Signal;
use tokio::time::sleep;

use crate::system::{Member, System, Tenant};

const MOST_MEMBERS: usize = 4;

/// Returns the fault's name.
pub(crate) async fn strike(
    system: &mut System,
    tenants: &[Tenant],
    random: &mut Rng,
) -> Result<&'static str> {
    system.check_members()?;
    let (member, place) = (
        random.usize(..system.members.len()),
        random.usize(..tenants.len()),
    );
    let (tenant, server) = (&tenants[place], &system.servers[place % 2]);
    let a_while = sleep(Duration::from_millis(random.u64(500..8000)));
    let name = match random.u8(..20) {
        0..=3 if system.members.len() < MOST_MEMBERS => {
            system.add_member().map(|()| "a process joins")?
        }
        0..=5 => system
            .members
            .remove(member)
            .process
            .kill()
            .await
            .map(|()| "a process is killed")?,
        6 | 7 => {
            let process = system.members.remove(member).process;
            // One that has only just started cannot catch the signal yet.
            let is_running = !process.log().is_empty();
            let is_clean = process.terminate().await?.success();
            ensure!(is_clean || !is_running, "{}", process.log_tail());
            "a process is stopped"
        }
        8 | 9 => {
            system.members[member].process.freeze()?;
            // Half of these outlast its session in the group.
            sleep(Duration::from_secs(random.u64(2..20))).await;
            system.members[member]
                .process
                .thaw()
                .map(|()| "a process freezes")?
        }
        10 | 11 => {
            let batch_events = random.u32(50..5000);
            fs::write(
                &system.members[member].list,
                system.list(|| random.u8(..6) > 0, batch_events),
            )?;
            "one process's list changes"
        }
        12 => {
            let batch_events = random.u32(50..5000);
            let list = system.list(|| random.u8(..8) > 0, batch_events);
            system
                .members
                .iter()
                .try_for_each(|member| fs::write(&member.list, &list))
                .map(|()| "every list changes")?
        }
        13 => {
            let Member { process, list } = &system.members[member];
            // A process rightly exits if its first list is spoilt.
            process.wait_for_log("read the list of outboxes").await?;
            fs::write(list, "fleet = 'chaos'\n[[outbox]\n").map(|()| "a list is spoilt")?
        }
        14 => {
            let relay = system.relay(&["--database-url", &tenant.database.url()])?;
            system.plain.insert(0, relay);
            system.plain.truncate(2);
            "a plain relay comes, and another is killed"
        }
        15 => {
            let (client, database) = (server.connect().await?, tenant.database.name());
            client
                .batch_execute(&format!(
                    "alter database {database} allow_connections false"
                ))
                .await?;
            client.batch_execute(&format!("select pg_terminate_backend(pid) from pg_stat_activity where datname = '{database}'")).await?;
            a_while.await;
            client
                .batch_execute(&format!("alter database {database} allow_connections true"))
                .await?;
            "a database refuses logins"
        }
        16 => {
            let client = tenant.database.connect().await?;
            // It may lose a deadlock, which is a fault too.
            let _ = client.batch_execute("begin; lock oncebox.outbox").await;
            a_while.await;
            "an outbox is locked"
        }
        17 if random.bool() => {
            server.crash().await?;
            server
                .restart()
                .await
                .map(|()| "a Postgres server crashes")?
        }
        17 => {
            server.signal(Signal::SIGSTOP)?;
            a_while.await;
            server
                .signal(Signal::SIGCONT)
                .map(|()| "a Postgres server freezes")?
        }
        18 => system
            .kafka
            .proxy(0)
            .map(|proxy| proxy.cut())
            .map(|()| "Kafka's connections are cut")?,
        _ => {
            system.kafka.proxy(0)?.refuse();
            sleep(Duration::from_secs(random.u64(2..15))).await;
            system.kafka.proxy(0)?.restore();
            "Kafka is unreachable"
        }
    };
    if system.members.is_empty() {
        system.add_member()?;
    }
    Ok(name)
}

/// No process is restarted: those that are left must mend themselves.
pub(crate) async fn heal(system: &mut System) -> Result<()> {
    system.plain.clear();
    let list = system.list(|| true, 5000);
    Ok(system
        .members
        .iter()
        .try_for_each(|member| fs::write(&member.list, &list))?)
}
