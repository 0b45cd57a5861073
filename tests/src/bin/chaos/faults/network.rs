//! Trouble on all connections of one link.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::sleep;

use super::catalog::{Fault, Link, Trouble, seconds};
use crate::system::System;

pub(super) fn faults() -> Vec<Fault> {
    use {Link::*, Trouble::*};
    let links = [
        LeaderToPostgres,
        ServiceToPostgres,
        TellersToPostgres,
        ClientsToBroker,
    ];
    let faults = |link| [Cut, Refuse, Delay, Swallow].map(|trouble| Fault::Network(link, trouble));
    links.into_iter().flat_map(faults).collect()
}

pub(super) async fn disturb(
    system: &System,
    link: Link,
    trouble: Trouble,
    random: &mut Rng,
) -> Result<bool> {
    let proxy = match link {
        Link::LeaderToPostgres => &system.leader().proxy,
        Link::ServiceToPostgres => &system.services[random.usize(..system.services.len())].proxy,
        Link::TellersToPostgres => &system.tellers_proxy,
        Link::PoolerToPostgres => &system.pooler.to_postgres,
        Link::ClientsToBroker => system.kafka.proxy(random.usize(..system.brokers))?,
    };
    match trouble {
        Trouble::Cut => {
            proxy.cut();
            return Ok(true);
        }
        Trouble::Refuse => proxy.refuse(),
        Trouble::Delay => proxy.delay(Duration::from_millis(random.u64(20..700))),
        // The connections that lose bytes stay silent afterwards: their owners must notice.
        Trouble::Swallow => proxy.swallow(),
    }
    sleep(seconds(random, 1..5)).await;
    proxy.restore();
    Ok(true)
}
