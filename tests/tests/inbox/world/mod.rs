//! What each test starts from: a migrated database and, for consumers, a topic.

mod command;
mod db;
mod gaps;

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, bail};
use oncebox_harness::{Kafka, NewRecord, Postgres, Process, eventually};
use oncebox_inbox::{Consumer, ConsumerBuilder, Inbox};
use rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
};
use tokio::{sync::oneshot, task::JoinHandle};

pub(crate) use self::db::{Db, WAITING_CLAIMS};

const KAFKA_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct World<'k> {
    pub(crate) db: Db,
    pub(crate) kafka: &'k Kafka,
    pub(crate) topic: String,
    partitions: i32,
    /// Never joins the group. It only reads and sets its offsets.
    pub(crate) observer: std::sync::Arc<BaseConsumer>,
}

impl<'k> World<'k> {
    pub(crate) async fn new(partitions: i32) -> Result<Self> {
        Self::on_kafka(Kafka::shared().await?, partitions).await
    }

    /// With a Postgres that the test may stop or change.
    pub(crate) async fn on_postgres(postgres: &Postgres, partitions: i32) -> Result<Self> {
        Self::on(Db::on(postgres).await?, Kafka::shared().await?, partitions).await
    }

    /// With a Kafka that the test may stop or change.
    pub(crate) async fn on_kafka(kafka: &'k Kafka, partitions: i32) -> Result<Self> {
        Self::on(Db::new().await?, kafka, partitions).await
    }

    async fn on(db: Db, kafka: &'k Kafka, partitions: i32) -> Result<Self> {
        let mut config = kafka.client_config();
        let observer = config
            .set("group.id", &db.name)
            .set("enable.auto.commit", "false")
            .create::<BaseConsumer>()?;
        Ok(Self {
            topic: kafka.topic(partitions).await?,
            db,
            kafka,
            partitions,
            observer: observer.into(),
        })
    }

    pub(crate) async fn produce(&self, records: impl IntoIterator<Item = NewRecord>) -> Result<()> {
        self.kafka.produce(&self.topic, records).await.map(drop)
    }

    pub(crate) fn consumer(&self) -> ConsumerBuilder<deadpool_postgres::Pool> {
        self.consumer_on(self.db.inbox())
    }

    pub(crate) fn consumer_on<P: oncebox_inbox::Pool>(
        &self,
        inbox: Inbox<P>,
    ) -> ConsumerBuilder<P> {
        let backoff = Duration::from_millis(5);
        Consumer::builder(inbox, self.kafka.brokers())
            .topic(&self.topic)
            .attempts(3)
            .backoff(backoff, backoff)
    }

    /// The scripted handler, with the settings of [`Self::consumer`].
    pub(crate) fn start(&self) -> Result<Running> {
        Ok(Running::start(
            self.consumer().build(crate::script::handle)?,
        ))
    }

    /// Runs the scripted handler until the group has committed this much, and stops it.
    pub(crate) async fn consume_until(&self, committed: i64) -> Result<()> {
        let consumer = self.start()?;
        self.wait_for_commit(committed).await?;
        consumer.stop().await
    }

    /// The scripted handler in a process of its own.
    pub(crate) fn service(&self, arguments: &[&str]) -> Result<Process> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inbox-service"));
        command
            .args([
                &self.db.database.url(),
                &self.kafka.brokers(),
                &self.db.name,
                &self.topic,
            ])
            .args(arguments);
        Process::spawn("inbox-service", command)
    }

    /// The sum of the group's offsets.
    pub(crate) async fn committed(&self) -> Result<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.topic, 0, self.partitions - 1);
        let observer = self.observer.clone();
        let list =
            tokio::task::spawn_blocking(move || observer.committed_offsets(list, KAFKA_TIMEOUT))
                .await??;
        list.elements()
            .iter()
            .map(|element| {
                Ok(element
                    .error()
                    .map(|()| element.offset().to_raw().unwrap_or(0).max(0))?)
            })
            .sum()
    }

    /// Waits until the group has committed exactly this much.
    pub(crate) async fn wait_for_commit(&self, offsets: i64) -> Result<()> {
        eventually(&format!("the group has committed {offsets}"), || async {
            match self.committed().await? {
                committed if committed == offsets => Ok(true),
                committed => bail!("it is at {committed}"),
            }
        })
        .await
    }

    /// Does to partition 0 what the topic's retention would.
    pub(crate) async fn delete_records_below(&self, offset: i64) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, 0, rdkafka::Offset::Offset(offset))?;
        let options = rdkafka::admin::AdminOptions::new();
        Ok(self
            .kafka
            .admin()?
            .delete_records(&list, &options)
            .await
            .map(drop)?)
    }

    /// Sets the group's offset for partition 0, as an operator's tool does.
    pub(crate) async fn reset_group(&self, offset: i64) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, 0, rdkafka::Offset::Offset(offset))?;
        eventually("the group is empty", || async {
            Ok(self
                .observer
                .commit(&list, rdkafka::consumer::CommitMode::Sync)
                .map(|()| true)?)
        })
        .await
    }
}

/// For a consumer that only gets messages through [`Consumer::deliver`].
pub(crate) fn without_kafka(inbox: Inbox) -> ConsumerBuilder<deadpool_postgres::Pool> {
    Consumer::builder(inbox, "unused").topic("t")
}

/// A consumer running on a task. Dropping it stops the consumer.
pub(crate) struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<(), oncebox_inbox::Error>>,
}

impl Running {
    pub(crate) fn start(consumer: Consumer) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self {
            stop,
            task: tokio::spawn(async move { consumer.run(stopped).await }),
        }
    }

    pub(crate) async fn stop(self) -> Result<()> {
        drop(self.stop);
        Ok(self.task.await??)
    }

    /// Waits for the consumer to end by itself.
    pub(crate) async fn refusal(self) -> Result<oncebox_inbox::Error> {
        tokio::time::timeout(oncebox_harness::TIMEOUT, self.task)
            .await??
            .err()
            .context("the consumer returned Ok")
    }
}

pub(crate) fn record(key: &str, value: impl ToString) -> NewRecord {
    let value = value.to_string();
    NewRecord::new(value.clone())
        .key(key)
        .id(format!("{key}/{value}"))
}

/// The keys `k0`, `k1`… in turn, each with every one of `values`.
pub(crate) fn numbered(
    keys: usize,
    values: std::ops::Range<usize>,
) -> impl Iterator<Item = NewRecord> + Clone {
    values.flat_map(move |value| (0..keys).map(move |key| record(&format!("k{key}"), value)))
}
