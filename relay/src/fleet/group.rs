//! This process's membership of the fleet's consumer group. It reads nothing, and only holds partitions.

use std::time::{Duration, Instant};

use oncebox_connect::kafka::{self, Cancellation, Cluster, FleetTopic, LoggedIn, ReadError, Role};
use rdkafka::{
    ClientContext,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
    error::KafkaError,
};
use tokio::sync::watch;

use super::health::FleetHealth;
use crate::{config::DEFAULT_TIMEOUT, error::Error, outage::Outage};

const POLL: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// After this long without partitions it starts afresh, in case the topic is gone or a right was missing.
const PATIENCE: Duration = Duration::from_secs(30);
const SETTINGS: [(&str, &str); 9] = [
    ("client.id", "oncebox-fleet"),
    ("group.protocol", "classic"),
    // Only the partitions that must move are taken away.
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "500"),
    ("enable.auto.commit", "false"),
    ("fetch.wait.max.ms", "2000"),
    ("reconnect.backoff.max.ms", "1000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

/// The partitions that this process holds, one bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Assignment(u64);

impl Assignment {
    pub(super) fn has(self, partition: i32) -> bool {
        self.0 >> partition & 1 == 1
    }

    /// About how many other processes there are, and at least one.
    pub(super) fn others(self) -> u32 {
        let members = (FleetTopic::PARTITIONS as u32).checked_div(self.0.count_ones());
        members.unwrap_or(0).max(2) - 1
    }
}

pub(super) struct Group {
    pub(super) topic: FleetTopic,
    pub(super) kafka: watch::Receiver<kafka::Settings>,
    pub(super) health: FleetHealth,
    pub(super) assignment: watch::Sender<Assignment>,
}

struct Member {
    common: kafka::Context,
    health: FleetHealth,
    assignment: watch::Sender<Assignment>,
}

impl Group {
    /// Blocks until `stop`, and then leaves the group. Every fault is waited out.
    pub(super) fn take_part(&mut self, stop: &Cancellation) {
        let mut outage = Outage::default();
        while stop.check().is_ok() {
            let Err(error) = self.join_and_stay(stop, &mut outage) else {
                continue;
            };
            self.health.note_cause(error.to_string());
            let until = Instant::now() + outage.note(&error, LONGEST_WAIT);
            while Instant::now() < until && stop.check().is_ok() {
                std::thread::sleep(POLL);
            }
        }
    }

    /// Until `stop`, or until the settings change.
    fn join_and_stay(&mut self, stop: &Cancellation, outage: &mut Outage) -> Result<(), Error> {
        let kafka = self.kafka.borrow_and_update().clone();
        self.topic
            .ensure(&Cluster::connect(&kafka, DEFAULT_TIMEOUT)?, false)?;
        let consumer = self.join(&kafka).map_err(kafka::creation_error)?;
        let (mut last_held, mut last_error) = (Instant::now(), None);
        while stop.check().is_ok() && !self.kafka.has_changed().unwrap_or(false) {
            if let Some(Err(error)) = consumer.poll(POLL) {
                let (code, reason) = (
                    ReadError::code(&error),
                    consumer.context().common.last_error(),
                );
                let cause = ReadError::explain(code, reason.unwrap_or(error.to_string()));
                self.health.note_cause(cause.clone());
                last_error = Some(cause);
            }
            if *self.assignment.borrow() != Assignment::default() {
                (last_held, last_error) = (Instant::now(), None);
                outage.end();
            } else if last_held.elapsed() > PATIENCE {
                let group = self.topic.as_str();
                let cause =
                    last_error.unwrap_or("the fleet may have more than 64 processes".to_owned());
                return Err(Error::kafka(format_args!(
                    "the Kafka group {group} gives this process no outboxes: {cause}"
                )));
            }
        }
        Ok(())
    }

    fn join(&self, kafka: &kafka::Settings) -> Result<LoggedIn<BaseConsumer<Member>>, KafkaError> {
        let (common, name) = (kafka.context(), self.topic.as_str());
        let mut config = kafka.config(Role::Reader, &SETTINGS);
        let member = Member {
            common: common.clone(),
            health: self.health.clone(),
            assignment: self.assignment.clone(),
        };
        let consumer: LoggedIn<BaseConsumer<_>> =
            common.create(config.set("group.id", name), member)?;
        consumer.subscribe(&[name])?;
        Ok(consumer)
    }
}

impl ClientContext for Member {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.common.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.common.error(error, reason);
    }
}

impl ConsumerContext for Member {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, change: &Rebalance<'_>) {
        let bits = |list: &rdkafka::TopicPartitionList| {
            let bit = |partition: i32| 1u64.checked_shl(partition.unsigned_abs()).unwrap_or(0);
            list.elements()
                .iter()
                .fold(0, |bits, element| bits | bit(element.partition()))
        };
        let old = self.assignment.borrow().0;
        let new = match change {
            Rebalance::Assign(added) => old | bits(added),
            Rebalance::Revoke(taken) => old & !bits(taken),
            Rebalance::Error(_) => 0,
        };
        self.health.set_member(new != 0);
        if new != old {
            tracing::info!(
                partitions = new.count_ones(),
                "this process's share of the fleet's 64 has changed"
            );
            self.assignment.send_replace(Assignment(new));
        }
    }
}
