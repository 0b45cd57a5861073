//! Apache Kafka clusters.

mod broker;
mod builder;
mod read;
mod record;
mod segments;
mod topics;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::metadata::Metadata;
use rdkafka::producer::{BaseProducer, Producer};
use tokio::sync::OnceCell;

pub use builder::KafkaBuilder;
pub use record::{NewRecord, Record};

use crate::installed::variable;
use crate::java::jdk_program;
use crate::network::require_loopback;
use crate::{Jars, Proxy, containers, eventually};
use broker::Broker;

const BROKERS_VARIABLE: &str = "ONCEBOX_TEST_KAFKA_BROKERS";

/// The limit for one request that is made again if it fails.
const ATTEMPT: Duration = Duration::from_secs(5);

/// A Kafka cluster. One that was started here ends when dropped.
///
/// Brokers are numbered from 0, which is also their `node.id`.
#[derive(Debug)]
pub struct Kafka {
    direct: String,
    local: Vec<Broker>,
}

impl Kafka {
    /// The cluster that all tests of this program share. Do not break it.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Kafka> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::first_available).await
    }

    /// One broker for the caller alone.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// A cluster for the caller alone, with more brokers, other properties or proxies.
    pub fn builder() -> KafkaBuilder {
        KafkaBuilder::default()
    }

    /// Whether `ONCEBOX_TEST_KAFKA_BROKERS` chooses the shared cluster.
    pub fn is_named_by_environment() -> bool {
        variable(BROKERS_VARIABLE).is_some()
    }

    async fn first_available() -> Result<Self> {
        if let Some(brokers) = variable(BROKERS_VARIABLE) {
            return Self::running_at(BROKERS_VARIABLE, brokers).await;
        }
        // Nothing kills this broker, so a late heartbeat means only that the machine is busy.
        let builder = Self::builder().property("broker.session.timeout.ms", "60000");
        let installed = async {
            containers::not_demanded()?;
            jdk_program("java")?;
            Jars::kafka().await
        };
        let Err(missing) = installed.await else {
            return builder.start().await;
        };
        let port = containers::kafka(builder.common_properties()).await;
        let port = port.map_err(|error| anyhow!("{missing:#} ({error:#})"))?;
        let kafka = Self::at(format!("127.0.0.1:{port}"));
        let answers = || async { metadata(&kafka.direct, None).await.map(|_| true) };
        eventually("the Kafka container answers", answers).await?;
        Ok(kafka)
    }

    /// A cluster that is already running, on loopback only. `source` names it in errors.
    pub async fn running_at(source: &str, brokers: String) -> Result<Self> {
        for address in brokers.split(',').map(str::trim) {
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
            require_loopback(source, host)?;
        }
        let cluster = metadata_within(Duration::from_secs(30), &brokers, None).await;
        let cluster = cluster.with_context(|| format!("cannot reach the cluster in {source}"))?;
        for broker in cluster.brokers() {
            require_loopback(&format!("the cluster in {source}"), broker.host())?;
        }
        Ok(Self::at(brokers))
    }

    fn at(direct: String) -> Self {
        let local = Vec::new();
        Self { direct, local }
    }

    /// The `bootstrap.servers` for the code under test: the proxies, if the cluster has them.
    pub fn brokers(&self) -> String {
        let proxies = self.local.iter().filter_map(|broker| broker.proxy.as_ref());
        let addresses: Vec<_> = proxies.map(Proxy::address).collect();
        match addresses.is_empty() {
            true => self.direct.clone(),
            false => addresses.join(","),
        }
    }

    /// The `bootstrap.servers` that bypass any proxy. The harness's own clients use these.
    pub fn direct_brokers(&self) -> &str {
        &self.direct
    }

    /// The `bootstrap.servers` of a listener that was added with [`KafkaBuilder::listener`].
    pub fn listener(&self, name: &str) -> Result<String> {
        self.broker(0)?;
        let addresses = self.local.iter().map(|broker| broker.address(name));
        Ok(addresses.collect::<Result<Vec<_>>>()?.join(","))
    }

    /// Settings for a client of the test's own, which bypasses any proxy.
    pub fn client_config(&self) -> ClientConfig {
        client_config(&self.direct)
    }

    /// The proxy in front of a broker. See [`KafkaBuilder::proxied`].
    pub fn proxy(&self, broker: usize) -> Result<&Proxy> {
        let proxy = self.broker(broker)?.proxy.as_ref();
        proxy.context("this needs Kafka::builder().proxied()")
    }

    /// Kills a broker with SIGKILL.
    pub async fn kill(&self, broker: usize) -> Result<()> {
        self.broker(broker)?.process()?.kill().await
    }

    /// Starts a broker again on the same ports and data, and waits until it serves clients. One
    /// that is still running is killed first.
    pub async fn restart(&self, broker: usize) -> Result<()> {
        self.broker(broker)?.launch().await
    }

    /// Signals a broker: SIGSTOP freezes it, SIGCONT thaws it, SIGTERM shuts it down cleanly.
    pub fn signal(&self, broker: usize, signal: Signal) -> Result<()> {
        self.broker(broker)?.process()?.signal(signal)
    }

    /// A broker's warnings and errors, over all its restarts.
    pub fn log(&self, broker: usize) -> Result<String> {
        Ok(self.broker(broker)?.process()?.log())
    }

    fn broker(&self, index: usize) -> Result<&Broker> {
        let broker = self.local.get(index);
        broker.with_context(|| format!("broker {index} was not started here: use Kafka::start"))
    }

    async fn launch(local: Vec<Broker>) -> Result<Self> {
        // None is ready before a majority of them has elected a controller.
        try_join_all(local.iter().map(Broker::launch)).await?;
        let addresses = local.iter().map(|broker| broker.address(broker::DIRECT));
        let direct = addresses.collect::<Result<Vec<_>>>()?.join(",");
        eventually("every broker has joined", || async {
            Ok(metadata(&direct, None).await?.brokers().len() == local.len())
        })
        .await?;
        Ok(Self { direct, local })
    }
}

fn client_config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers)
        .set("client.id", "harness")
        .set("reconnect.backoff.max.ms", "500")
        .set_log_level(RDKafkaLogLevel::Emerg);
    config
}

async fn metadata(brokers: &str, topic: Option<&str>) -> Result<Metadata> {
    metadata_within(ATTEMPT, brokers, topic).await
}

async fn metadata_within(limit: Duration, brokers: &str, topic: Option<&str>) -> Result<Metadata> {
    let mut config = client_config(brokers);
    config.set("allow.auto.create.topics", "false");
    let topic = topic.map(str::to_owned);
    tokio::task::spawn_blocking(move || {
        let producer: BaseProducer = config.create()?;
        Ok(producer.client().fetch_metadata(topic.as_deref(), limit)?)
    })
    .await?
}
