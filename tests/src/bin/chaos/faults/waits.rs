//! Faults that keep backends waiting for longer than their clients do, and the count of those backends.
//!
//! A waiting backend does not notice that its client has gone, so a client that gives up and
//! connects again piles them up.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use super::Faults;
use super::catalog::{Fault, Obstacle};
use crate::bank::ACCOUNTS;
use crate::checker::Census;
use crate::scenario::{Profile, Scenario};
use crate::stop::{Stop, go_on_at};

const COUNT_INTERVAL: Duration = Duration::from_millis(500);
/// For the nodes to connect again after the cut that precedes a count.
const RECONNECTION: Duration = Duration::from_secs(3);
const WAIT_FOR_FLOW: Duration = Duration::from_secs(15);

pub(super) fn faults(scenario: Scenario) -> Vec<Fault> {
    use Obstacle::*;
    let obstacles: &[_] = match scenario {
        Scenario::NoInbox => &[],
        Scenario::AsyncFailover => &[LockedRows, LockedTables],
        _ => &[AbsentStandby, AbsentStandby, LockedRows, LockedTables],
    };
    obstacles.iter().copied().map(Fault::Wait).collect()
}

impl Faults<'_> {
    pub(super) async fn keep_waiting(&self, obstacle: Obstacle, stop: Stop) -> Result<bool> {
        self.clear_away_backends().await;
        let locks = match obstacle {
            Obstacle::AbsentStandby => {
                let servers = self.system.postgres.lock().await;
                servers.replica.stop().await?;
                self.count_backends(obstacle, stop).await?;
                servers.replica.restart().await?;
                servers.replica.catch_up_with(&servers.primary).await?;
                return Ok(true);
            }
            Obstacle::LockedRows => format!(
                "select from accounts where id < {ACCOUNTS} order by id for update;
                 select from oncebox.relay_lease for update"
            ),
            Obstacle::LockedTables => "lock table oncebox.inbox, oncebox.relay_lease".to_owned(),
        };
        let mut client = self.system.database().connect().await?;
        let holder = client.transaction().await?;
        holder.batch_execute(&locks).await?;
        self.count_backends(obstacle, stop).await?;
        holder.rollback().await?;
        Ok(true)
    }

    /// Earlier faults have left backends behind swallowed connections, which no node can end.
    async fn clear_away_backends(&self) {
        self.system.nodes().for_each(|node| node.proxy.cut());
        self.system.pooler.to_postgres.cut();
        sleep(RECONNECTION).await;
        let _ = timeout(WAIT_FOR_FLOW, self.workload.flow.next_arrival()).await;
    }

    async fn count_backends(&self, obstacle: Obstacle, mut stop: Stop) -> Result<()> {
        // For a moment, a backend that is exiting may overlap with the one that replaces it.
        const COUNT: &str = "
            select usename::text, count(*) from pg_stat_activity
            where backend_type = 'client backend' and backend_start < now() - interval '2 s'
            group by 1";
        // Several of the relay's timeouts, and more than one of a handler's.
        let length = Duration::from_secs(match self.system.profile {
            Profile::Storm => 30,
            Profile::Calm => 50,
        });
        let client = self.system.database().connect().await?;
        let (began, mut most) = (Instant::now(), HashMap::<String, i64>::new());
        while began.elapsed() < length && go_on_at(Instant::now() + COUNT_INTERVAL, &mut stop).await
        {
            for row in client.query(COUNT, &[]).await? {
                let most = most.entry(row.get(0)).or_default();
                *most = row.get::<_, i64>(1).max(*most);
            }
        }
        let censuses = self.system.nodes().filter_map(|node| {
            Some(Census {
                node: node.name.clone(),
                fault: format!("{obstacle:?}"),
                backends: *most.get(&node.name)? as usize,
                allowed: node.connections,
            })
        });
        (self.workload).testify(|testimony| testimony.censuses.extend(censuses));
        Ok(())
    }
}
