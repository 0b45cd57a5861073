//! Real Postgres and Apache Kafka for the tests, the demo, the chaos run and the benchmark.
//!
//! [`Postgres::shared`] and [`Kafka::shared`] take the first of:
//!
//! 1. the loopback server named by `ONCEBOX_TEST_POSTGRES_URL` or `ONCEBOX_TEST_KAFKA_BROKERS`;
//! 2. a local process: the installed Postgres (or the one in `ONCEBOX_TEST_POSTGRES_BIN`), and
//!    Kafka as Maven resolves it;
//! 3. a container, where a Docker engine answers.
//!
//! A test that breaks its server calls `start` instead, which is always a local process. Processes
//! and temporary folders do not outlive the program that made them, however it ends.
//!
//! ```no_run
//! # use oncebox_harness::{Kafka, NewRecord, Postgres};
//! # async fn test() -> anyhow::Result<()> {
//! let database = Postgres::shared().await?.database().await?;
//! database.connect().await?.batch_execute("create table t ()").await?;
//!
//! let kafka = Kafka::shared().await?;
//! let topic = kafka.topic(4).await?;
//! kafka.produce(&topic, [NewRecord::new("value").key("key")]).await?;
//! assert_eq!(kafka.read_committed(&topic).await?.len(), 1);
//! # Ok(()) }
//! ```

mod certificates;
mod containers;
mod debezium;
mod installed;
mod janitor;
mod java;
mod kafka;
mod names;
mod network;
mod pgbouncer;
mod postgres;
mod process;
mod procfs;
mod proxy;
mod rabbitmq;
mod wait;

pub use certificates::Identity;
pub use debezium::{DEBEZIUM_VERSION, Debezium, OutboxRouter};
pub use janitor::scratch_folder;
pub use java::{Jars, Jvm, KAFKA_VERSION};
pub use kafka::{Kafka, KafkaBuilder, NewRecord, Record};
pub use names::unique_name;
pub use network::free_port;
pub use nix::sys::signal::Signal;
pub use pgbouncer::{PgBouncer, PgBouncerBuilder};
pub use postgres::{Database, Postgres, PostgresBuilder, Replication, connect};
pub use process::{Process, run};
pub use proxy::{Mishap, Proxy, Trigger, contains, is_kafka_commit};
pub use rabbitmq::RabbitMq;
pub use wait::{TIMEOUT, eventually, eventually_within};
