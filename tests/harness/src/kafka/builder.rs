//! The shape and properties of a new cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use super::Kafka;
use super::broker::{Broker, CONTROLLER, DIRECT, PROXIED};
use crate::{Identity, Jars, Jvm};

const BASE_PROPERTIES: [(&str, &str); 13] = [
    ("process.roles", "broker,controller"),
    ("controller.listener.names", CONTROLLER),
    ("inter.broker.listener.name", DIRECT),
    ("auto.create.topics.enable", "false"),
    ("offsets.topic.num.partitions", "2"),
    ("transaction.state.log.num.partitions", "2"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1000"),
    // A killed broker can rejoin only once its old session has run out.
    ("broker.session.timeout.ms", "4000"),
    ("broker.heartbeat.interval.ms", "500"),
    (
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        "1000",
    ),
    // The defaults reserve 20 MB for each partition and 128 MB for the cleaner.
    ("log.index.size.max.bytes", "1048576"),
    ("log.cleaner.dedupe.buffer.size", "8388608"),
];

impl Kafka {
    /// One broker for the caller alone.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// A cluster for the caller alone, with more brokers, other properties or proxies.
    pub fn builder() -> KafkaBuilder {
        KafkaBuilder::default()
    }
}

/// Describes a cluster to start. See [`Kafka::builder`].
#[derive(Debug)]
#[must_use]
pub struct KafkaBuilder {
    brokers: usize,
    jvm: Jvm,
    /// Names and security protocols.
    listeners: Vec<(String, String)>,
    /// `None` leaves a property at Kafka's default.
    overrides: BTreeMap<String, Option<String>>,
    format_arguments: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
    plugin: Option<PathBuf>,
}

impl Default for KafkaBuilder {
    fn default() -> Self {
        let builder = Self {
            brokers: 1,
            jvm: Jvm::Frugal,
            listeners: Vec::new(),
            overrides: BTreeMap::new(),
            format_arguments: Vec::new(),
            files: Vec::new(),
            plugin: None,
        };
        let builder = builder.listener(DIRECT, "PLAINTEXT");
        builder.listener(CONTROLLER, "PLAINTEXT")
    }
}

impl KafkaBuilder {
    /// How many brokers, each also a controller. Topics get up to three replicas.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    /// How the brokers' JVMs are tuned.
    pub fn jvm(mut self, jvm: Jvm) -> Self {
        self.jvm = jvm;
        self
    }

    /// Sets a property on every broker. It wins over the harness's own.
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.overrides.insert(name.into(), Some(value.into()));
        self
    }

    /// Leaves at Kafka's default a property that the harness would set.
    pub fn default_property(mut self, name: &str) -> Self {
        self.overrides.insert(name.into(), None);
        self
    }

    /// Adds a listener on a free port, such as `("SECURE", "SASL_SSL")`. [`Kafka::listener`] gives
    /// its address. The harness stays on its plain one, as `User:ANONYMOUS`.
    pub fn listener(mut self, name: &str, security_protocol: &str) -> Self {
        self.listeners.push((name.into(), security_protocol.into()));
        self
    }

    /// Puts a [`Proxy`](crate::Proxy) in front of each broker, and advertises it, so that a client
    /// of [`Kafka::brokers`] sends everything through the proxies.
    pub fn proxied(self) -> Self {
        self.listener(PROXIED, "PLAINTEXT")
    }

    /// The same over TLS, with this certificate. These proxies cannot read what passes.
    pub fn proxied_with_tls(self, identity: &Identity) -> Result<Self> {
        Ok(self
            .listener(PROXIED, "SSL")
            .file(
                "broker.pem",
                identity.key_pem()? + &identity.certificate_pem()?,
            )
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", "broker.pem"))
    }

    /// Adds arguments to `kafka-storage format`, such as `--add-scram` and its value.
    pub fn format_arguments<'a>(mut self, arguments: impl IntoIterator<Item = &'a str>) -> Self {
        let arguments = arguments.into_iter().map(str::to_owned);
        self.format_arguments.extend(arguments);
        self
    }

    /// Puts a file into each broker's working folder. A property can name it without a path.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), contents.into()));
        self
    }

    /// Compiles one file of Java for the brokers, so that a property can name its class.
    pub fn plugin(mut self, source: impl Into<PathBuf>) -> Self {
        self.plugin = Some(source.into());
        self
    }

    /// Starts the brokers and waits until all of them serve clients.
    pub async fn start(self) -> Result<Kafka> {
        ensure!(self.brokers > 0, "a cluster needs a broker");
        let mut jars = Jars::broker().await?;
        if let Some(source) = &self.plugin {
            jars = jars.with_source(source).await?;
        }
        let brokers = (0..self.brokers)
            .map(|id| Broker::new(id, &self.listeners, jars.clone(), self.jvm))
            .collect::<Result<Vec<_>>>()?;

        let voter = |broker: &Broker| Ok(format!("{}@{}", broker.id, broker.address(CONTROLLER)?));
        let voters = brokers.iter().map(voter).collect::<Result<Vec<_>>>()?;
        let mut common = format!("controller.quorum.voters={}\n", voters.join(","));
        for (name, value) in self.common_properties() {
            common += &format!("{name}={}\n", escape(&value));
        }
        for broker in &brokers {
            let properties = broker.own_properties() + &common;
            broker.write("server.properties", properties.as_bytes())?;
            for (name, contents) in &self.files {
                broker.write(name, contents)?;
            }
        }

        let cluster_id = cluster_id();
        let arguments = &self.format_arguments;
        try_join_all(brokers.iter().map(|b| b.format(&cluster_id, arguments))).await?;
        Kafka::launch(brokers).await
    }

    pub(super) fn common_properties(&self) -> Vec<(String, String)> {
        let replicas = self.brokers.min(3).to_string();
        let in_sync = if self.brokers >= 3 { "2" } else { "1" };
        let protocols = self.listeners.iter().map(|(n, p)| format!("{n}:{p}"));
        let protocols = protocols.collect::<Vec<_>>().join(",");
        let derived = [
            ("listener.security.protocol.map", &*protocols),
            ("default.replication.factor", &replicas),
            ("offsets.topic.replication.factor", &replicas),
            ("transaction.state.log.replication.factor", &replicas),
            ("min.insync.replicas", in_sync),
            ("transaction.state.log.min.isr", in_sync),
        ];
        let mut properties: BTreeMap<_, _> = (BASE_PROPERTIES.into_iter().chain(derived))
            .map(|(name, value)| (name.to_owned(), Some(value.to_owned())))
            .collect();
        properties.extend(self.overrides.clone());
        let set = |(name, value): (String, Option<String>)| Some((name, value?));
        properties.into_iter().filter_map(set).collect()
    }
}

/// Sixteen bytes in unpadded base64, of which the last character holds only two bits.
fn cluster_id() -> String {
    let random = std::iter::repeat_with(fastrand::alphanumeric);
    random.take(21).chain(['A']).collect()
}

/// Lets a value, such as a PEM certificate, span lines.
fn escape(value: &str) -> String {
    value.replace('\\', "\\\\").replace('\n', "\\n")
}
