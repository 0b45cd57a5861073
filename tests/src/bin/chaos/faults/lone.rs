//! The only broker of a topic stops just as the relay commits events to it.
//!
//! Kafka 4.4 then never tells the partition of the commit, and the relay's next transaction there
//! decides over those events too (KAFKA-20734).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::{
    Mishap, Signal, Trigger, contains, eventually_within, is_kafka_commit, unique_name,
};
use rdkafka::admin::{NewTopic, TopicReplication};
use tokio::time::sleep;

use super::Faults;
use super::catalog::{BrokerRole, Fault, Sequel, seconds};
use super::servers::find_broker;
use crate::bank;
use crate::parcel::{self, Fate, Parcel};
use crate::stop::{Stop, comes_true};
use crate::system::MARKER;

/// Another lane may have stopped the relay, so the fault gives up after this long.
const WAIT_LIMIT: Duration = Duration::from_secs(30);
const WAIT_FOR_FLOW: Duration = Duration::from_secs(120);
/// How long the commit is kept back, for the broker to stop.
const HEAD_START: Duration = Duration::from_millis(1500);
const ADD_PARTITIONS_TO_TXN: [u8; 2] = 24u16.to_be_bytes();

pub(super) fn faults() -> Vec<Fault> {
    use Sequel::*;
    [Abort, Abort, Silence].map(Fault::StopLoneBroker).into()
}

impl Faults<'_> {
    pub(super) async fn stop_lone_broker(
        &self,
        sequel: Sequel,
        random: &mut Rng,
        stop: &Stop,
    ) -> Result<bool> {
        let (system, kafka) = (self.system, &self.system.kafka);
        // A relay that other faults have stalled would commit nothing for this one to strike.
        let flows = async || {
            self.workload.flow.next_arrival().await;
            Ok(true)
        };
        if !comes_true(WAIT_FOR_FLOW, stop, flows).await {
            return Ok(false);
        }
        let _turn = self.turn_with_brokers().await?;
        let Some(coordinator) =
            find_broker(system, BrokerRole::TransactionCoordinator, random).await
        else {
            return Ok(false);
        };
        let broker = (coordinator + random.usize(1..system.brokers)) % system.brokers;
        let (name, replica) = (unique_name("lone"), [broker.try_into()?]);
        let replicas = [&replica[..]; bank::PARTITIONS as usize];
        let topic = NewTopic::new(
            &name,
            bank::PARTITIONS,
            TopicReplication::Variable(&replicas),
        );
        let topic =
            (topic.set("min.insync.replicas", "1")).set("max.message.bytes", parcel::TIGHT_LIMIT);
        self.create_topic(topic).await?;

        let commits = self.delay_the_commit_to(&name)?;
        let parcel = |size| Parcel::new(&name, "key", size);
        let parcels = Vec::from_iter((0..100).map(|_| parcel(parcel::SMALLEST)));
        let fired = || async { Ok(commits.iter().any(Trigger::has_fired)) };
        let fired = self.send(&parcels).await
            && (eventually_within(WAIT_LIMIT, "the commit comes", fired).await).is_ok();
        commits.iter().for_each(Trigger::disarm);
        if !fired {
            return Ok(false);
        }

        match random.bool() {
            true => kafka.kill(broker).await?,
            false => kafka.signal(broker, Signal::SIGTERM)?,
        }
        let has_no_leader = async || Ok(kafka.leaders(&name).await?.contains(&-1));
        comes_true(WAIT_LIMIT, stop, has_no_leader).await;
        sleep(seconds(random, 2..5)).await;
        kafka.restart(broker).await?;
        if sequel == Sequel::Abort {
            let fate = Fate::Refused;
            let size = parcel::OVER_TIGHT_LIMIT;
            self.send(&[Parcel {
                fate,
                ..parcel(size)
            }])
            .await;
        }
        Ok(true)
    }

    fn delay_the_commit_to(&self, topic: &str) -> Result<Vec<Trigger>> {
        let has_begun = Arc::new(AtomicBool::new(false));
        let triggers = self.system.kafka_proxies()?.into_iter().map(|proxy| {
            let (has_begun, topic) = (has_begun.clone(), topic.to_owned());
            proxy.on_request(Mishap::Delay(HEAD_START), move |chunk| {
                if chunk.get(4..6) == Some(&ADD_PARTITIONS_TO_TXN) && contains(chunk, &topic) {
                    has_begun.store(true, SeqCst);
                }
                has_begun.load(SeqCst) && is_kafka_commit(chunk) && contains(chunk, MARKER)
            })
        });
        Ok(triggers.collect())
    }
}
