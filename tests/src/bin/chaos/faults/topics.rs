//! Topics that appear during the run, and Produce requests that a broker refuses.
//!
//! Each comes with a burst of large parcels. Those fill several requests for one partition, so that
//! a second is already under way when the first is refused.

use std::time::Duration;

use anyhow::{Result, bail};
use fastrand::Rng;
use oncebox_harness::{Trigger, eventually, eventually_within, unique_name};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::sleep;

use super::Faults;
use super::catalog::{Creation, Fault, Request, seconds};
use crate::bank;
use crate::parcel::{self, Parcel};
use crate::system::MARKER;

/// Another lane may have stopped all traffic, so a refusal is called off after this long.
const WAIT_LIMIT: Duration = Duration::from_secs(15);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);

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
                self.create_topic(&topic, &[]).await?;
                Ok(self.send(&parcels).await)
            }
            Creation::AfterItsEvents => {
                let sent = self.send(&parcels).await;
                sleep(seconds(random, 0..4)).await;
                self.create_topic(&topic, &[]).await.map(|()| sent)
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
            Request::FirstToNewTopic => self.create_topic(&topic, &[]).await?,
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

    /// Stages parcels in one transaction. False if another fault may have kept it from committing.
    pub(super) async fn send(&self, parcels: &[Parcel]) -> bool {
        let sent = async {
            let mut client = self.system.database().connect().await?;
            let tx = client.transaction().await?;
            parcel::stage(&tx, parcels, |_, event| event).await?;
            anyhow::Ok(tx.commit().await?)
        };
        sent.await.is_ok()
    }

    /// Makes sure that the controller has the topic. It does not wait for the brokers.
    pub(super) async fn create_topic(&self, name: &str, config: &[(&str, &str)]) -> Result<()> {
        let mut topic = NewTopic::new(name, bank::PARTITIONS, TopicReplication::Fixed(-1));
        topic.config = config.to_vec();
        let options = AdminOptions::new().request_timeout(Some(REQUEST_LIMIT));
        let admin = self.system.kafka.admin()?;
        eventually("the topic is created", || async {
            match admin.create_topics([&topic], &options).await?.pop() {
                Some(Ok(_) | Err((_, Code::TopicAlreadyExists))) => Ok(true),
                refusal => bail!("{refusal:?}"),
            }
        })
        .await?;
        (self.workload).testify(|testimony| _ = testimony.new_topics.insert(name.to_owned()));
        Ok(())
    }
}
