//! A partition that has no leader when a transaction ends is never told how it ended.

use std::fs;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use nix::sys::signal::Signal;
use oncebox_harness::{Kafka, Process, TIMEOUT, eventually, scratch_folder, unique_name};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::rig::{Rig, check_once, noise};

/// The transaction outlasts the broker's shutdown.
const FLAGS: &str = "--lease 1s --timeout 10s -X transaction.timeout.ms=600000";
const LONE_BROKER: usize = 2;

/// An outbox, and a topic of which partition 0 has its only replica on the broker that stops.
struct Case<'a> {
    name: &'static str,
    rig: Rig<'a>,
    topic: String,
    relay: Process,
}

impl<'a> Case<'a> {
    /// Its relay has met the first of `faults` with 100 events, of which some have no key.
    async fn new(kafka: &'a Kafka, name: &'static str, faults: &str) -> Result<Self> {
        let topic = kafka.topic_name();
        let replicas = TopicReplication::Variable(&[&[LONE_BROKER as i32], &[0]]);
        let new = NewTopic::new(&topic, 2, replicas).set("min.insync.replicas", "1");
        (kafka.admin()?.create_topics([&new], &AdminOptions::new())).await?;
        let led = || async { Ok(kafka.leaders(&topic).await? == [2, 0]) };
        eventually("the topic is there", led).await?;
        Self::on(kafka, name, topic, 0, faults).await
    }

    async fn on(
        kafka: &'a Kafka,
        name: &'static str,
        topic: String,
        first: i32,
        faults: &str,
    ) -> Result<Self> {
        let rig = Rig::on_kafka(kafka).await?;
        rig.sql(&format!(
            "select oncebox.stage('{topic}', '{first}-' || n % 20, n::text)
            from generate_series({first}, {first} + 98) n"
        ))
        .await?;
        let last = first + 99;
        rig.sql(&format!(
            "select oncebox.stage('{topic}', null::text, '{last}')"
        ))
        .await?;
        let relay = rig.struck_relay(faults, FLAGS).await?;
        Ok(Self {
            name,
            rig,
            topic,
            relay,
        })
    }

    /// Other topics flow while the partition is away.
    async fn publish_elsewhere(&self) -> Result<()> {
        let other = self.rig.kafka.topic_name();
        let replicas = TopicReplication::Variable(&[&[0, 1]]);
        let new = NewTopic::new(&other, 1, replicas);
        (self
            .rig
            .kafka
            .admin()?
            .create_topics([&new], &AdminOptions::new()))
        .await?;
        self.rig.stage(&other, 0..5).await?;
        self.rig.expect_once(&other, 5).await
    }

    /// Its batch aborts on the partition.
    async fn stage_oversized(&self) -> Result<()> {
        let (topic, payload) = (&self.topic, noise(1_500_000));
        let stage = format!("select oncebox.stage('{topic}', 'big', {payload}, partition => 0)");
        self.rig.sql(&stage).await
    }

    /// Waits until all is sent that can be.
    async fn drain(&self) -> Result<()> {
        self.rig
            .until(
                "(select count(*) from oncebox.outbox) = (select count(*) from oncebox.outbox_held_event)
                and not exists (select from oncebox.relay_batch)",
            )
            .await
    }

    async fn check(&self, events: i32) -> Result<()> {
        let kafka = self.rig.kafka;
        // What comes before this on the partition is decided once it shows.
        let stage = format!(
            "select oncebox.stage('{}', 'end', '{events}', partition => 0)",
            self.topic
        );
        self.rig.sql(&stage).await?;
        let read = || async {
            let records = kafka.read_committed(&self.topic).await?;
            Ok(records.iter().any(|record| record.key_text() == "end"))
        };
        eventually("the last event shows", read).await?;
        let mut records = kafka.read_committed(&self.topic).await?;
        // Only events with a key keep to one partition.
        for record in records.iter_mut().filter(|record| record.key.is_none()) {
            record.key = record.payload.clone();
        }
        check_once(&records, 0..=events)?;
        let all = kafka.read_uncommitted(&self.topic).await?;
        ensure!(
            all.iter().all(|record| record.id().is_some()),
            "a record is no event"
        );
        Ok(())
    }
}

#[tokio::test]
async fn what_the_broker_left_hanging_is_published_once_and_in_order() -> Result<()> {
    const FREEZE: &str = "SIGSTOP:marked:1";
    const FREEZE_THEN_DIE: &str = "SIGSTOP:marked:1,SIGKILL:committed:1";
    let kafka = &Kafka::builder().brokers(3).start().await?;
    let (living, killed, aborted, decided, first_tenant) = tokio::try_join!(
        Case::new(kafka, "the relay lives", FREEZE),
        Case::new(kafka, "each relay dies", FREEZE_THEN_DIE),
        Case::new(kafka, "the batch is aborted", "SIGKILL:marked:1"),
        Case::new(kafka, "the commit had arrived", "SIGKILL:decided:1"),
        Case::new(kafka, "a fleet takes over", FREEZE_THEN_DIE),
    )?;
    // Its records lie behind the first tenant's open transaction.
    let shared = first_tenant.topic.clone();
    let second_tenant = Case::on(kafka, "its neighbour", shared, 100, FREEZE_THEN_DIE).await?;

    kafka.signal(LONE_BROKER, Signal::SIGTERM)?;
    let is_away = || async { Ok(kafka.leaders(&living.topic).await? == [-1, 0]) };
    eventually("the partition has no leader", is_away).await?;
    living.relay.thaw()?;
    for case in [&killed, &first_tenant, &second_tenant] {
        case.relay.thaw()?;
        case.relay.wait().await?;
    }
    killed
        .rig
        .struck_relay("SIGKILL:doubt_recorded:1", FLAGS)
        .await?;
    let folder = scratch_folder("fleet")?;
    let list = folder.path().join("outboxes.toml");
    let entry = |case: &Case<'_>| {
        let (name, url) = (unique_name("tenant"), case.rig.database.url());
        format!("[[outbox]]\nname = '{name}'\ndatabase_url = '{url}'\n")
    };
    let entries = entry(&first_tenant) + &entry(&second_tenant);
    fs::write(&list, format!("fleet = 'hanging'\n{entries}"))?;
    let stand_in = killed.rig.relay(FLAGS)?;
    let _successors = [aborted.rig.relay(FLAGS)?, decided.rig.relay(FLAGS)?];
    try_join_all([&living, &killed, &aborted, &decided].map(Case::publish_elsewhere)).await?;
    stand_in.kill().await?;

    let cases = [&living, &killed, &aborted, &decided, &first_tenant];
    try_join_all([&living, &killed, &first_tenant].map(Case::stage_oversized)).await?;
    kafka.restart(LONE_BROKER).await?;
    let _fleet = (first_tenant.rig).relay(&format!("--outboxes {} {FLAGS}", list.display()))?;
    for fault in ["SIGKILL:doubt_recorded:1", "SIGKILL:hanging_aborted:1"] {
        killed.rig.struck_relay(fault, FLAGS).await?;
    }
    let _last = killed.rig.relay(FLAGS)?;

    second_tenant.drain().await?;
    let check = async |case: &Case<'_>| {
        case.drain().await?;
        let events = if case.topic == second_tenant.topic {
            200
        } else {
            100
        };
        case.check(events).await.context(case.name)
    };
    let failures: Vec<_> = join_all(cases.map(check)).await;
    let failures = failures.into_iter().filter_map(Result::err);
    let failures: Vec<_> = failures.map(|error| format!("{error:#}")).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    living
        .relay
        .wait_for_log("a commit did not reach a partition")
        .await
}

fn open_transaction(kafka: &Kafka, topic: &str) -> Result<BaseProducer> {
    let stranger: BaseProducer = (kafka.client_config())
        .set("transactional.id", unique_name("stranger"))
        .set("transaction.timeout.ms", "600000")
        .create()?;
    stranger.init_transactions(TIMEOUT)?;
    stranger.begin_transaction()?;
    let record = BaseRecord::to(topic).key("k").payload("v");
    stranger.send(record).map_err(|(error, _)| error)?;
    stranger.flush(TIMEOUT)?;
    Ok(stranger)
}

#[tokio::test]
async fn after_a_change_of_leader_only_the_first_batch_waits_for_a_stranger() -> Result<()> {
    const EMPTY: &str = "not exists (select from oncebox.outbox)";
    let kafka = Kafka::builder().start().await?;
    let (rig, topic) = (Rig::on_kafka(&kafka).await?, kafka.topic(1).await?);
    let _relay = rig.relay("")?;
    rig.stage(&topic, 0..1).await?;
    rig.until(EMPTY).await?;
    kafka.restart(0).await?;
    for n in 1..3 {
        let stranger = open_transaction(&kafka, &topic)?;
        rig.stage(&topic, n..n + 1).await?;
        let held = "exists (select from oncebox.outbox_held_topic)";
        rig.until(&format!("{EMPTY} or {held}")).await?;
        assert!(n == 1 || rig.count("outbox").await? == 0, "held again");
        stranger.abort_transaction(TIMEOUT)?;
        rig.until(&format!("{EMPTY} and not {held}")).await?;
    }
    check_once(&kafka.wait_for_records(&topic, 3).await?, 0..3)
}

#[tokio::test]
async fn a_strangers_open_transaction_neither_delays_nor_doubles_events() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.topic_limited_to(2000).await?;
    let stranger = open_transaction(rig.kafka, &topic)?;

    for (round, fault) in (0..).zip([
        "SIGKILL:committed:1",
        "SIGKILL:decided:1",
        "SIGKILL:marked:1",
    ]) {
        rig.stage(&topic, round * 10..round * 10 + 10).await?;
        rig.struck_relay(fault, "--lease 1s").await?;
    }
    let _relay = rig.relay("")?;
    rig.until("not exists (select from oncebox.outbox)").await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'big', {})",
        noise(4000)
    ))
    .await?;
    rig.stage(&topic, 30..40).await?;
    rig.until("(select count(*) from oncebox.outbox) = 1 and exists (select from oncebox.outbox_held_event)")
        .await?;

    let all = rig.kafka.read_uncommitted(&topic).await?;
    assert_eq!(all.iter().filter(|record| record.id().is_none()).count(), 1);
    stranger.abort_transaction(TIMEOUT)?;
    check_once(&rig.kafka.wait_for_records(&topic, 40).await?, 0..40)
}

#[tokio::test]
async fn a_batch_shrinks_until_its_marker_fits() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, name) = (rig.kafka.topic(4).await?, unique_name("relay"));
    let settings = [("cleanup.policy", "compact"), ("max.message.bytes", "1500")];
    rig.kafka
        .create_topic(&format!("oncebox-{name}"), 1, &settings)
        .await?;
    rig.stage(&topic, 0..2000).await?;
    let _relay = rig.relay(&format!("--name {name} -X compression.codec=none"))?;
    rig.expect_once(&topic, 2000).await
}
