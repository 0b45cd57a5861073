//! Partitions that change their leader or their replicas while every broker is up.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::eventually;
use rdkafka::producer::{BaseProducer, Producer};
use tokio::sync::MutexGuard;
use tokio::task::block_in_place;

use super::Faults;
use super::catalog::{Fault, Partitions};
use super::topics::burst;
use crate::parcel;
use crate::system::System;

const REQUEST_LIMIT: Duration = Duration::from_secs(5);

pub(super) fn moves() -> Vec<Fault> {
    use Partitions::*;
    [Bank, Parcels, Marker, Coordinators]
        .map(Fault::MoveLeaders)
        .into()
}

pub(super) fn reassignments() -> Vec<Fault> {
    use Partitions::*;
    [Bank, Parcels, Marker].map(Fault::Reassign).into()
}

impl Faults<'_> {
    /// Waits until no other fault has a broker or a replica away.
    pub(super) async fn turn_with_brokers(&self) -> Result<MutexGuard<'_, ()>> {
        let turn = self.brokers.lock().await;
        wait_for_all_replicas(self.system).await.map(|()| turn)
    }

    pub(super) async fn move_leaders(&self, which: Partitions, random: &mut Rng) -> Result<bool> {
        let moved = self.mover.ask(self.system, "elect", which).await?;
        // The relay still takes the old leader for this burst's.
        if matches!(which, Partitions::Parcels) {
            self.send(&burst(parcel::TOPIC, random)).await;
        }
        Ok(moved)
    }

    pub(super) async fn reassign(&self, which: Partitions) -> Result<bool> {
        self.mover.ask(self.system, "reassign", which).await
    }
}

/// Until then, the loss of a broker would be a second fault.
pub(super) async fn wait_for_all_replicas(system: &System) -> Result<()> {
    let producer: BaseProducer = system.kafka.client_config().create()?;
    eventually("every replica is in sync", || async {
        let cluster = block_in_place(|| producer.client().fetch_metadata(None, REQUEST_LIMIT))?;
        let mut partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
        Ok(partitions.all(|partition| partition.isr().len() == partition.replicas().len()))
    })
    .await
}
