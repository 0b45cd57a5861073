//! Crashes, freezes and failovers of Postgres and of the brokers.

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::{Postgres, Replication, Signal, eventually};
use tokio::time::sleep;

use super::Faults;
use super::catalog::{BrokerRole, Fault, PostgresFault, seconds};
use crate::scenario::Scenario;
use crate::service::DEBIT_CONSUMER;
use crate::stop::Stop;
use crate::system::{MARKER, Servers, System};

pub(super) fn postgres_faults(scenario: Scenario) -> Vec<Fault> {
    use PostgresFault::*;
    if scenario == Scenario::AsyncFailover {
        return vec![Fault::Postgres(Failover)];
    }
    let faults = [CrashPrimary, CrashReplica, FreezePrimary, FreezeReplica];
    let faults = faults.into_iter().chain([Failover; 2]);
    faults.map(Fault::Postgres).collect()
}

pub(super) fn broker_faults() -> Vec<Fault> {
    use BrokerRole::*;
    let roles = [
        Any,
        TransactionCoordinator,
        GroupCoordinator(DEBIT_CONSUMER),
    ];
    [roles.map(Fault::KillBroker), roles.map(Fault::FreezeBroker)].concat()
}

impl Faults<'_> {
    pub(super) async fn break_postgres(
        &self,
        fault: PostgresFault,
        random: &mut Rng,
        stop: &Stop,
    ) -> Result<bool> {
        let servers = &mut *self.system.postgres.lock().await;
        match fault {
            PostgresFault::CrashPrimary => crash(&servers.primary, random).await?,
            PostgresFault::CrashReplica => crash(&servers.replica, random).await?,
            PostgresFault::FreezePrimary => freeze(&servers.primary, random).await?,
            PostgresFault::FreezeReplica => freeze(&servers.replica, random).await?,
            PostgresFault::Failover => self.fail_over(servers, random, stop).await?,
        }
        // A restarted primary shows commits that the replica never confirmed. Until it has them, a
        // failover would not be a synchronous one.
        servers.replica.catch_up_with(&servers.primary).await?;
        Ok(true)
    }

    async fn fail_over(&self, servers: &mut Servers, random: &mut Rng, stop: &Stop) -> Result<()> {
        let replication = self.system.scenario.replication();
        if replication == Replication::Asynchronous {
            // On loopback a replica hardly lags, so it is made to miss the last seconds.
            servers.replica.stop().await?;
            sleep(seconds(random, 1..3)).await;
            self.wait_for_more_commits(stop).await?;
            servers.primary.crash().await?;
            servers.replica.restart().await?;
        } else {
            servers.primary.crash().await?;
        }
        // Clients meet a read-only server first.
        self.system.route_to(&servers.replica);
        sleep(seconds(random, 0..1)).await;
        servers.replica.promote().await?;
        let new_replica = servers.replica.replica(replication).await?;
        servers.primary = std::mem::replace(&mut servers.replica, new_replica);
        Ok(())
    }

    /// Work for the consumers to redo, and a teller's commit, since only those can the checker miss.
    /// No more may come once the run is to stop.
    async fn wait_for_more_commits(&self, stop: &Stop) -> Result<()> {
        let first_transfer = self.workload.next_transfer();
        let client = self.system.database().connect().await?;
        let count = || async {
            let row = client
                .query_one("select count(*) from entries", &[])
                .await?;
            anyhow::Ok(row.get::<_, i64>(0))
        };
        let enough = count().await? + 100;
        eventually("more is committed", || async {
            let is_enough =
                count().await? >= enough && self.workload.has_committed_after(first_transfer);
            Ok(is_enough || *stop.borrow())
        })
        .await
    }
}

async fn crash(server: &Postgres, random: &mut Rng) -> Result<()> {
    server.crash().await?;
    sleep(seconds(random, 0..2)).await;
    server.restart().await
}

async fn freeze(server: &Postgres, random: &mut Rng) -> Result<()> {
    server.signal(Signal::SIGSTOP)?;
    sleep(seconds(random, 1..6)).await;
    server.signal(Signal::SIGCONT)
}

pub(super) async fn kill_broker(
    system: &System,
    role: BrokerRole,
    random: &mut Rng,
) -> Result<bool> {
    let Some(broker) = find_broker(system, role, random).await else {
        return Ok(false);
    };
    system.kafka.kill(broker).await?;
    sleep(seconds(random, 0..8)).await;
    system.kafka.restart(broker).await.map(|()| true)
}

pub(super) async fn freeze_broker(
    system: &System,
    role: BrokerRole,
    random: &mut Rng,
) -> Result<bool> {
    let Some(broker) = find_broker(system, role, random).await else {
        return Ok(false);
    };
    system.kafka.signal(broker, Signal::SIGSTOP)?;
    sleep(seconds(random, 1..10)).await;
    system.kafka.signal(broker, Signal::SIGCONT).map(|()| true)
}

pub(super) async fn find_broker(
    system: &System,
    role: BrokerRole,
    random: &mut Rng,
) -> Option<usize> {
    let (topic, key) = match role {
        BrokerRole::Any => return Some(random.usize(..system.brokers)),
        BrokerRole::GroupCoordinator(group) => ("__consumer_offsets", group),
        BrokerRole::TransactionCoordinator => ("__transaction_state", MARKER),
    };
    // A coordinator leads the partition that Java's hash of the name picks.
    let step = |hash: i32, byte| hash.wrapping_mul(31).wrapping_add(i32::from(byte));
    let hash = key.bytes().fold(0, step).unsigned_abs() as usize;
    let leaders = system.kafka.leaders(topic).await.ok()?;
    leaders[hash.checked_rem(leaders.len())?].try_into().ok()
}
