//! A running cluster: its addresses, and the ways to break its brokers.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use rdkafka::ClientConfig;

use super::broker::{self, Broker};
use super::client::{client_config, metadata, metadata_within};
use crate::network::require_loopback;
use crate::{Proxy, eventually};

/// A Kafka cluster. One that was started here ends when dropped.
///
/// Brokers are numbered from 0, which is also their `node.id`.
#[derive(Debug)]
pub struct Kafka {
    direct: String,
    local: Vec<Broker>,
}

impl Kafka {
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

    pub(super) fn at(direct: String) -> Self {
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

    /// The `bootstrap.servers` of a listener that was added with [`listener`](crate::KafkaBuilder::listener).
    pub fn listener(&self, name: &str) -> Result<String> {
        self.broker(0)?;
        let addresses = self.local.iter().map(|broker| broker.address(name));
        Ok(addresses.collect::<Result<Vec<_>>>()?.join(","))
    }

    /// Settings for a client of the test's own, which bypasses any proxy.
    pub fn client_config(&self) -> ClientConfig {
        client_config(&self.direct)
    }

    /// The proxy in front of a broker. See [`proxied`](crate::KafkaBuilder::proxied).
    pub fn proxy(&self, broker: usize) -> Result<&Proxy> {
        let proxy = self.broker(broker)?.proxy.as_ref();
        proxy.context("this needs Kafka::builder().proxied()")
    }

    /// Kills a broker with SIGKILL.
    pub async fn kill(&self, broker: usize) -> Result<()> {
        self.broker(broker)?.process()?.kill().await
    }

    /// Whether the brokers that the harness starts are older than Kafka 4.
    pub fn starts_before_4() -> bool {
        crate::java::broker_version().starts_with("3.")
    }

    /// Stops a broker so that its partitions get a new leader epoch, and it checks its files at its next start.
    pub async fn stop_for_recovery(&self, broker: usize) -> Result<()> {
        if !Self::starts_before_4() {
            return self.kill(broker).await;
        }
        // Kafka 3.9 keeps the epochs if it dies with its controller.
        let broker = self.broker(broker)?;
        broker.process()?.terminate().await?;
        let mark = broker.folder.path().join("data/.kafka_cleanshutdown");
        Ok(std::fs::remove_file(mark)?)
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

    pub(super) fn broker(&self, index: usize) -> Result<&Broker> {
        let broker = self.local.get(index);
        broker.with_context(|| format!("broker {index} was not started here: use Kafka::start"))
    }

    pub(super) async fn launch(local: Vec<Broker>) -> Result<Self> {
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
