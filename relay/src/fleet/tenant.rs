//! One outbox, as one process of a fleet sees it: its own to relay, or another's to keep an eye on.

use std::{future::pending, sync::Arc};

use oncebox_connect::kafka::FleetTopic;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    group::Assignment, health::FleetHealth, host::FleetHost, rest::PEEK_INTERVAL, share::Shares,
};
use crate::{
    config::{Config, DEFAULT_TIMEOUT},
    error::Error,
    health::Health,
    store::{Glimpse, Store, clear_gauges},
    supervisor::Supervisor,
};

/// A lease that has lain untouched for this many of its periods is forsaken. That is a minute by default.
const FORSAKEN_LEASES: u32 = 4;
/// A stand-in offers the outbox to its owner after this many.
const STAND_IN_LEASES: u32 = 20;

pub(super) struct Tenant {
    pub(super) name: String,
    pub(super) health: FleetHealth,
    pub(super) assignment: watch::Receiver<Assignment>,
    /// It ends when the outbox leaves the list, or the process stops.
    pub(super) listed: watch::Receiver<()>,
}

impl Tenant {
    pub(super) async fn run(self, config: Arc<Config>, shares: Shares) {
        let mut stands_in = false;
        loop {
            let is_forsaken = async {
                if stands_in && !is_taken_back(&config, &shares).await {
                    return;
                }
                self.until_forsaken(&config, &shares).await;
                tracing::warn!(
                    "taking over: the process that this outbox falls to does not relay it"
                );
            };
            stands_in = tokio::select! {
                biased;
                () = self.until_unlisted() => return,
                () = self.until_ours(true) => false,
                () = Box::pin(is_forsaken) => true,
            };
            let is_over = async {
                if stands_in
                    && timeout(config.lease * STAND_IN_LEASES, self.until_ours(true))
                        .await
                        .is_err()
                {
                    return;
                }
                self.until_ours(false).await;
            };
            Box::pin(self.relay(&config, &shares, is_over)).await;
        }
    }

    /// For an outbox whose settings cannot be had. The process that it falls to tells of that.
    pub(super) async fn report(self, error: Error) {
        let report = async {
            loop {
                self.until_ours(true).await;
                tracing::error!(%error, "cannot publish; will keep trying");
                let health = Health::new(DEFAULT_TIMEOUT, Vec::new());
                health.note_problem(error.to_string());
                self.health.set_outbox(&self.name, Some(health));
                self.until_ours(false).await;
                self.health.set_outbox(&self.name, None);
            }
        };
        tokio::select! {
            () = report => {}
            () = self.until_unlisted() => self.health.set_outbox(&self.name, None),
        }
    }

    async fn relay(
        &self,
        config: &Arc<Config>,
        shares: &Shares,
        is_over: impl Future<Output = ()>,
    ) {
        let health = Health::new(config.timeout, config.labels.clone());
        self.health.set_outbox(&self.name, Some(health.clone()));
        let host = FleetHost::new(config.clone(), shares.clone());
        let mut supervisor = Supervisor::new(config.clone(), health, host);
        let until = async {
            tokio::select! {
                () = is_over => {}
                () = self.until_unlisted() => {}
            }
        };
        // In a fleet, every fault is waited out.
        let _ = supervisor.run_until(until).await;
        tracing::info!("no longer this process's");
        self.health.set_outbox(&self.name, None);
        clear_gauges(config);
    }

    /// Its owner may have an older list, or be unable to reach it or its Kafka. Together the others look about once a minute.
    async fn until_forsaken(&self, config: &Arc<Config>, shares: &Shares) {
        let period = config.lease * FORSAKEN_LEASES;
        loop {
            let others = self.assignment.borrow().others();
            sleep((period * others).mul_f32(0.5 + fastrand::f32())).await;
            let first = glimpse(config, shares).await;
            if let Some(first) = first.filter(|lease| !lease.is_held || lease.has_problem) {
                sleep(period).await;
                let is_no_better =
                    |lease: Glimpse| lease == first || first.has_problem && lease.has_problem;
                if glimpse(config, shares).await.is_some_and(is_no_better) {
                    return;
                }
            }
        }
    }

    async fn until_ours(&self, is_ours: bool) {
        let partition = FleetTopic::partition_of(&self.name);
        let mut assignment = self.assignment.clone();
        let reached = assignment.wait_for(|held| held.has(partition) == is_ours);
        if reached.await.is_err() {
            pending().await
        }
    }

    async fn until_unlisted(&self) {
        let _ = self.listed.clone().changed().await;
    }
}

/// After a stand-in has let go. An owner that cannot publish shows that within two of its timeouts.
async fn is_taken_back(config: &Arc<Config>, shares: &Shares) -> bool {
    for wait in [PEEK_INTERVAL * 4, config.timeout * 2] {
        sleep(wait).await;
        let lease = glimpse(config, shares).await;
        if lease.is_some_and(|lease| !lease.is_held || lease.has_problem) {
            return false;
        }
    }
    true
}

/// Failures are not logged here, since the outbox's owner reports them.
async fn glimpse(config: &Arc<Config>, shares: &Shares) -> Option<Glimpse> {
    let _seat = shares.connections.clone().take().await;
    let store = Store::connect(config).await.ok()?;
    store.glimpse().await.ok()
}
