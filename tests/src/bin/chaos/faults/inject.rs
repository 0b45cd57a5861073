//! Causing and repairing one fault.

use anyhow::{Context, Result};
use fastrand::Rng;
use tokio::time::Instant;

use super::catalog::{Fault, seconds};
use super::{Faults, ambush, network, pooler, processes, servers};
use crate::feed;
use crate::stop::{Stop, go_on_at};

impl Faults<'_> {
    /// Causes and repairs one fault. False, and not counted, if it found nothing to strike.
    pub(super) async fn inject(&self, fault: Fault, mut random: Rng, stop: &Stop) -> Result<bool> {
        if self.system.runs_release() && !fault.family().is_survived_by_release() {
            return Ok(false);
        }
        let (_alone, _beside_others, _turn);
        if matches!(fault, Fault::Wait(_)) {
            _alone = self.census.write().await;
        } else if fault.disturbs_a_census() {
            _beside_others = self.census.read().await;
        } else if fault.needs_all_brokers() {
            _turn = self.turn_with_brokers().await?;
        }
        if *stop.borrow() {
            return Ok(false);
        }
        self.note(fault, "begins")?;
        let struck = self.strike(fault, &mut random, stop.clone()).await;
        let struck = struck.with_context(|| format!("during the fault {fault:?}"))?;
        self.note(fault, if struck { "ends" } else { "missed" })?;
        if struck {
            let mut counts = self.counts.lock().unwrap();
            *counts.entry(fault.family()).or_default() += 1;
        }
        Ok(struck)
    }

    async fn strike(&self, fault: Fault, random: &mut Rng, stop: Stop) -> Result<bool> {
        let system = self.system;
        match fault {
            Fault::Process(victim, blow) => processes::strike(system, victim, blow, random).await,
            Fault::Ambush(step, harm) => ambush::lay(system, step, harm, random).await,
            Fault::Rebalance => processes::rebalance(system, random).await,
            Fault::Network(link, trouble) => network::disturb(system, link, trouble, random).await,
            Fault::Pooler(fault) => pooler::disturb(system, fault, random).await,
            Fault::Postgres(fault) => self.break_postgres(fault, random, &stop).await,
            Fault::Wait(obstacle) => self.keep_waiting(obstacle, stop).await,
            Fault::KillBroker(role) => servers::kill_broker(system, role, random).await,
            Fault::FreezeBroker(role) => servers::freeze_broker(system, role, random).await,
            Fault::MoveLeaders(partitions) => self.move_leaders(partitions, random).await,
            Fault::Reassign(partitions) => self.reassign(partitions).await,
            Fault::NewTopic(creation) => self.new_topic(creation, random).await,
            Fault::RefuseProduce(request) => self.refuse_produce(request, random).await,
            Fault::Flood(flaw) => self.flood(flaw, random).await,
            Fault::Analyze(moment) => Ok(self.analyze(moment, random).await),
            Fault::LongTransaction => Ok(self.long_transaction(random, stop).await),
            Fault::StopLoneBroker(sequel) => self.stop_lone_broker(sequel, random, &stop).await,
            Fault::Truncate(pace) => self.truncate(pace, random, &stop).await,
            Fault::Compact => self.outrun(feed::COMPACTED, &stop).await,
            Fault::Expire => self.outrun(feed::EXPIRING, &stop).await,
            Fault::DeleteFeed(pace) => self.delete_feed(pace, random, &stop).await,
            Fault::DeleteParcels => self.delete_parcels(random, &stop).await,
            Fault::Restore(backup) => self.restore(backup, false, random, &stop).await,
            Fault::GrowAndRestore(backup) => self.restore(backup, true, random, &stop).await,
            Fault::StepClock(offset) => self.step_clock(offset, random, stop).await,
            Fault::BadMessage(defect) => self.bad_message(defect, &stop).await,
            Fault::BadEvent(defect) => self.bad_event(defect).await,
        }
    }

    async fn long_transaction(&self, random: &mut Rng, mut stop: Stop) -> bool {
        let (length, mut opened) = (seconds(random, 10..70), false);
        let pause = async {
            opened = true;
            go_on_at(Instant::now() + length, &mut stop).await
        };
        // Another lane may crash the server under it.
        let _ = self.workload.long_transaction(random, pause).await;
        opened
    }
}
