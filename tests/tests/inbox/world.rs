//! What each test starts from: a migrated database and, for consumers, a topic.

use std::{collections::BTreeMap, process::Command, time::Duration};

use anyhow::{Context, Result, bail};
use oncebox_harness::{Database, Kafka, NewRecord, Postgres, Process, eventually, unique_name};
use oncebox_inbox::{Consumer, ConsumerBuilder, Failed, Inbox, Schema, Selection};
use rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
};
use tokio::{sync::oneshot, task::JoinHandle};

const TABLES: &str = "
    create table effects (n bigint generated always as identity, key bytea, value bytea);
    create table mended ();
    create sequence tries";
pub(crate) const WAITING_CLAIMS: &str =
    "pg_stat_activity where datname = current_database() and wait_event = 'transactionid'";
const KAFKA_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Db {
    pub(crate) database: Database,
    pub(crate) name: String,
    /// For the test's own queries. It reconnects after a restart.
    pool: deadpool_postgres::Pool,
}

impl Db {
    pub(crate) async fn new() -> Result<Self> {
        Self::on(Postgres::shared().await?).await
    }

    pub(crate) async fn on(postgres: &Postgres) -> Result<Self> {
        let database = postgres.database().await?;
        let mut client = database.connect().await?;
        oncebox_migrations::migrate(&mut client, &Schema::default()).await?;
        client.batch_execute(TABLES).await?;
        Ok(Self {
            pool: database.pool(1),
            database,
            name: unique_name("consumer"),
        })
    }

    /// From now on, uses the same database at another address.
    pub(crate) fn move_to(&mut self, database: Database) {
        (self.pool, self.database) = (database.pool(1), database);
    }

    pub(crate) fn inbox(&self) -> Inbox {
        Inbox::new(self.database.pool(5), &self.name)
    }

    /// The `oncebox` command, on this database.
    pub(crate) fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_oncebox-under-test"));
        command
            .args(arguments)
            .env("DATABASE_URL", self.database.url());
        command
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.pool.get().await?.batch_execute(sql).await?)
    }

    pub(crate) async fn number(&self, sql: &str) -> Result<i64> {
        Ok(self
            .pool
            .get()
            .await?
            .query_typed_one(sql, &[])
            .await?
            .try_get(0)?)
    }

    pub(crate) async fn count(&self, rows: &str) -> Result<i64> {
        self.number(&format!("select count(*) from {rows}")).await
    }

    pub(crate) async fn wait_for(&self, at_least: i64, rows: &str) -> Result<()> {
        eventually(&format!("{at_least} of {rows}"), || async {
            Ok(self.count(rows).await? >= at_least)
        })
        .await
    }

    /// How often the scripted handler has met a `do` header.
    pub(crate) async fn tries(&self) -> Result<i64> {
        self.number("select case when is_called then last_value else 0 end from tries")
            .await
    }

    pub(crate) async fn wait_for_tries(&self, at_least: i64) -> Result<()> {
        eventually("the handler is tried", || async {
            Ok(self.tries().await? >= at_least)
        })
        .await
    }

    pub(crate) async fn mend(&self) -> Result<()> {
        self.execute("insert into mended default values").await
    }

    pub(crate) async fn failed(&self) -> Result<Vec<Failed>> {
        Ok(Inbox::new(self.pool.clone(), &self.name)
            .failed(&Selection::all(), 100)
            .await?)
    }

    /// Each key's values, in the order they were written.
    pub(crate) async fn effects(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let sql = "select coalesce(encode(key, 'escape'), ''),
                          array_agg(coalesce(encode(value, 'escape'), 'null') order by n)
                   from effects group by 1";
        let rows = self.pool.get().await?.query_typed(sql, &[]).await?;
        Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub(crate) async fn values(&self, key: &str) -> Result<Vec<String>> {
        Ok(self.effects().await?.remove(key).unwrap_or_default())
    }

    /// The effects are exactly those of [`numbered`], each key's in order.
    pub(crate) async fn assert_numbered(&self, keys: usize, each: usize) -> Result<()> {
        let values: Vec<_> = (0..each).map(|value| value.to_string()).collect();
        let expected = (0..keys)
            .map(|key| (format!("k{key}"), values.clone()))
            .collect();
        assert_eq!(self.effects().await?, expected);
        Ok(())
    }
}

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
        Self::on(Db::new().await?, Kafka::shared().await?, partitions).await
    }

    pub(crate) async fn on(db: Db, kafka: &'k Kafka, partitions: i32) -> Result<Self> {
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
        tokio::time::timeout(oncebox_harness::PATIENCE, self.task)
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
