//! Trouble in PgBouncer, and between it and Postgres. Its clients see mostly SQLSTATE 08P01.

use anyhow::Result;
use fastrand::Rng;
use tokio::time::sleep;

use super::catalog::{Fault, Link, PoolerFault, Trouble, seconds};
use crate::system::System;

pub(super) fn faults() -> Vec<Fault> {
    use {PoolerFault::*, Trouble::*};
    // Not `Swallow`: PgBouncer would go on handing out the silent connections.
    let link = [Cut, Refuse, Delay].map(|trouble| Fault::Network(Link::PoolerToPostgres, trouble));
    [
        link,
        [Freeze, DropConnections, Reconnect].map(Fault::Pooler),
    ]
    .concat()
}

pub(super) async fn disturb(system: &System, fault: PoolerFault, random: &mut Rng) -> Result<bool> {
    let (pgbouncer, database) = (&system.pooler.pgbouncer, system.database());
    match fault {
        PoolerFault::Freeze => {
            pgbouncer.process().freeze()?;
            sleep(seconds(random, 1..6)).await;
            pgbouncer.process().thaw()?;
        }
        PoolerFault::DropConnections => {
            let name = database.name();
            pgbouncer.console(&format!("KILL {name}")).await?;
            sleep(seconds(random, 0..3)).await;
            pgbouncer.console(&format!("RESUME {name}")).await?;
        }
        PoolerFault::Reconnect => pgbouncer.console("RECONNECT").await?,
    }
    Ok(true)
}
