//! Topics that come and go during the run, and Produce requests that a broker refuses.
//!
//! Most come with a burst of large parcels. Those fill several requests for one partition, so that
//! a second is already under way when the first is refused.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::{Trigger, eventually_within, unique_name};
use oncebox_outbox::Event;
use rdkafka::admin::NewTopic;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::sleep;

use super::Faults;
use super::catalog::{Creation, Fault, Request, seconds};
use crate::parcel::{self, Parcel};
use crate::stop::{Stop, comes_true};
use crate::system::MARKER;
use crate::{bank, topic};

/// Another lane may have stopped all traffic, so a refusal is called off after this long.
const WAIT_LIMIT: Duration = Duration::from_secs(15);

/// What a broker answers while the cluster changes. After each, the producer should try again.
const PASSING_ERRORS: [Code; 6] = [
    Code::NotLeaderForPartition,
    Code::UnknownTopicOrPartition,
    Code::RequestTimedOut,
    Code::NotEnoughReplicas,
    Code::NotEnoughReplicasAfterAppend,
    Code::KafkaStorageError,
];

pub(super) fn faults() -> Vec<Fault> {
    use {Creation::*, Request::*};
    let firsts = [FirstToNewTopic, FirstOfNewLeader];
    let others = [parcel::TOPIC, bank::NOTICES, MARKER].map(NextTo);
    let refusals = firsts.into_iter().chain(others).map(Fault::RefuseProduce);
    let topics = [JustBeforeItsEvents, AfterItsEvents].map(Fault::NewTopic);
    refusals.chain(topics).collect()
}

/// Parcels for one new key: all large, or small and large in turn.
pub(super) fn burst(topic: &str, random: &mut Rng) -> Vec<Parcel> {
    let (key, is_mixed) = (unique_name("burst"), random.bool());
    let parcel = |number| match is_mixed && number % 2 == 0 {
        true => Parcel::new(topic, &key, random.usize(parcel::SMALLEST..5_000)),
        false => Parcel::new(topic, &key, random.usize(300_000..=parcel::LARGEST)),
    };
    (0..6).map(parcel).collect()
}

impl Faults<'_> {
    pub(super) async fn new_topic(&self, creation: Creation, random: &mut Rng) -> Result<bool> {
        let topic = unique_name("new");
        let parcels = burst(&topic, random);
        match creation {
            Creation::JustBeforeItsEvents => {
                self.create_topic(topic::for_parcels(&topic)).await?;
                Ok(self.send(&parcels).await)
            }
            Creation::AfterItsEvents => {
                let sent = self.send(&parcels).await;
                sleep(seconds(random, 0..4)).await;
                self.create_topic(topic::for_parcels(&topic))
                    .await
                    .map(|()| sent)
            }
        }
    }

    pub(super) async fn refuse_produce(&self, request: Request, random: &mut Rng) -> Result<bool> {
        let (topic, code) = match request {
            Request::FirstToNewTopic => (unique_name("new"), Code::NotLeaderForPartition),
            Request::FirstOfNewLeader => (parcel::TOPIC.into(), Code::NotLeaderForPartition),
            Request::NextTo(topic) => {
                let code = PASSING_ERRORS[random.usize(..PASSING_ERRORS.len())];
                (topic.into(), code)
            }
        };
        let leader = self.system.leader();
        match request {
            Request::FirstToNewTopic => self.create_topic(topic::for_parcels(&topic)).await?,
            // The burst is staged while its lease runs out.
            Request::FirstOfNewLeader => leader.kill(),
            Request::NextTo(_) => {}
        }
        let proxies = self.system.kafka_proxies()?.into_iter();
        let refusals = proxies.map(|proxy| proxy.refuse_produce(code as i16, Some(&topic)));
        let refusals: Vec<_> = refusals.collect();
        if ![MARKER, bank::NOTICES].contains(&&*topic) {
            self.send(&burst(&topic, random)).await;
        }
        if matches!(request, Request::FirstOfNewLeader) {
            leader.start()?;
        }

        let fired = || async { Ok(refusals.iter().any(Trigger::has_fired)) };
        let fired = eventually_within(WAIT_LIMIT, "the request comes", fired).await;
        refusals.iter().for_each(Trigger::disarm);
        Ok(fired.is_ok())
    }

    /// Deletes a topic under the relay, stages more for it, and makes it anew.
    pub(super) async fn delete_parcels(&self, random: &mut Rng, stop: &Stop) -> Result<bool> {
        const PENDING: &str = "select from oncebox.outbox where topic = $1";
        let (system, name) = (self.system, unique_name("passing"));
        let parcels =
            || Vec::from_iter((0..20).map(|n| Parcel::new(&name, &(n % 5).to_string(), 100)));
        self.create_topic(topic::for_parcels(&name)).await?;
        let first = parcels();
        let have_arrived = async || {
            let client = system.database().connect().await?;
            Ok(client.query(PENDING, &[&name]).await?.is_empty()
                && system.kafka.read_committed(&name).await?.len() >= first.len())
        };
        if !self.send(&first).await || !comes_true(2 * WAIT_LIMIT, stop, have_arrived).await {
            return Ok(false);
        }
        let _turn = self.turn_with_brokers().await?;
        let records = system.kafka.read_committed(&name).await?.into_iter();
        let records = records.map(|record| (name.clone(), record));
        (self.workload).testify(|testimony| testimony.deleted_parcels.extend(records));
        topic::delete(&system.kafka, system.brokers, &name).await?;
        self.send(&parcels()).await;
        sleep(seconds(random, 0..4)).await;
        self.create_topic(topic::for_parcels(&name)).await?;
        self.send(&parcels()).await;
        Ok(true)
    }

    /// Stages parcels in one transaction. False if another fault may have kept it from committing.
    pub(super) async fn send(&self, parcels: &[Parcel]) -> bool {
        self.send_as(parcels, |_, event| event).await
    }

    /// The same, where `finish` may change each event.
    pub(super) async fn send_as(
        &self,
        parcels: &[Parcel],
        finish: impl Fn(&Parcel, Event) -> Event,
    ) -> bool {
        let sent = async {
            let mut client = self.system.database().connect().await?;
            let tx = client.transaction().await?;
            parcel::stage(&tx, parcels, finish).await?;
            anyhow::Ok(tx.commit().await?)
        };
        sent.await.is_ok()
    }

    /// Creates a topic for parcels, and has the checker read it.
    pub(super) async fn create_topic(&self, new: NewTopic<'_>) -> Result<()> {
        let name = new.name.to_owned();
        topic::create(&self.system.kafka, new).await?;
        (self.workload).testify(|testimony| _ = testimony.new_topics.insert(name));
        Ok(())
    }
}
