//! The servers and processes of one run.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Database, Kafka, Mishap, Postgres, Proxy, Replication, contains};

use crate::node::{Node, Role};
use crate::scenario::Scenario;
use crate::service::SESSION_MS;
use crate::{Options, bank};

/// The relays' `--name`, which gives their transactional id.
pub(crate) const OUTBOX_NAME: &str = "chaos";

// Short, so that a few seconds of a freeze or a delay outlast them.
const LEASE: &str = "3s";
const TIMEOUT: &str = "5s";

pub(crate) struct Servers {
    pub(crate) primary: Postgres,
    pub(crate) replica: Postgres,
}

pub(crate) struct System {
    pub(crate) scenario: Scenario,
    pub(crate) kafka: Kafka,
    pub(crate) brokers: usize,
    /// Locked for the length of a fault.
    pub(crate) postgres: tokio::sync::Mutex<Servers>,
    pub(crate) relays: Vec<Arc<Node>>,
    pub(crate) services: Vec<Arc<Node>>,
    /// A third service, which runs only to force rebalances.
    pub(crate) visitor: Arc<Node>,
    pub(crate) tellers_proxy: Proxy,
    database: Mutex<Database>,
    leader: Arc<AtomicUsize>,
}

impl System {
    pub(crate) async fn start(options: &Options, logs: &Path) -> Result<Self> {
        let (scenario, brokers) = (options.scenario, options.brokers.into());
        let ((servers, database), kafka) =
            tokio::try_join!(start_postgres(scenario), start_kafka(brokers))?;

        let node = |name: &str, role, arguments: &[&str]| {
            Node::new(name, role, arguments, &database, &kafka.brokers(), logs).map(Arc::new)
        };
        let mut arguments = vec![
            "relay",
            "--name",
            OUTBOX_NAME,
            "--lease",
            LEASE,
            "--timeout",
            TIMEOUT,
        ];
        if scenario == Scenario::AtLeastOnce {
            arguments.extend(["--delivery", "at-least-once"]);
        }
        let relays = ["relay-a", "relay-b"].map(|name| node(name, Role::Relay, &arguments));
        let role = match scenario {
            Scenario::NoInbox => Role::ServiceWithoutInbox,
            _ => Role::Service,
        };
        let services = ["service-a", "service-b"].map(|name| node(name, role, &[]));

        let system = Self {
            scenario,
            brokers,
            postgres: servers.into(),
            relays: relays.into_iter().collect::<Result<_>>()?,
            services: services.into_iter().collect::<Result<_>>()?,
            visitor: node("service-visitor", role, &[])?,
            tellers_proxy: Proxy::to(database.port())?,
            database: Mutex::new(database),
            leader: Arc::default(),
            kafka,
        };
        system.watch_for_the_leader();
        for node in system.relays.iter().chain(&system.services) {
            node.start()?;
        }
        Ok(system)
    }

    /// The bank's database on the present primary, with no proxy between.
    pub(crate) fn database(&self) -> Database {
        self.database.lock().unwrap().clone()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        (self.relays.iter().chain(&self.services)).chain([&self.visitor])
    }

    pub(crate) fn kafka_proxies(&self) -> Result<Vec<&Proxy>> {
        (0..self.brokers).map(|id| self.kafka.proxy(id)).collect()
    }

    /// Sends everyone's new connections to another primary.
    pub(crate) fn route_to(&self, primary: &Postgres) {
        let database = self.database().via(primary.port());
        *self.database.lock().unwrap() = database;
        let proxies = self.nodes().map(|node| &node.proxy);
        for proxy in proxies.chain([&self.tellers_proxy]) {
            proxy.retarget(primary.port());
        }
    }

    /// The relay that last asked Postgres for events.
    pub(crate) fn leader(&self) -> &Arc<Node> {
        &self.relays[self.leader.load(Ordering::Relaxed)]
    }

    fn watch_for_the_leader(&self) {
        for (index, relay) in self.relays.iter().enumerate() {
            let leader = self.leader.clone();
            let never_fires = Mishap::Delay(Duration::ZERO);
            relay.proxy.on_request(never_fires, move |chunk| {
                if contains(chunk, "relay_claim") {
                    leader.store(index, Ordering::Relaxed);
                }
                false
            });
        }
    }

    /// The servers' logs vanish with their folders, so a run keeps copies.
    pub(crate) async fn save_server_logs(&self, logs: &Path) -> Result<()> {
        for broker in 0..self.brokers {
            let log = self.kafka.log(broker)?;
            std::fs::write(logs.join(format!("broker-{broker}.log")), log)?;
        }
        let log = self.postgres.lock().await.primary.log()?;
        Ok(std::fs::write(logs.join("postgres.log"), log)?)
    }
}

impl Scenario {
    pub(crate) fn replication(self) -> Replication {
        match self {
            Self::AsyncFailover => Replication::Asynchronous,
            _ => Replication::Synchronous,
        }
    }
}

async fn start_postgres(scenario: Scenario) -> Result<(Servers, Database)> {
    // A swallowed connection keeps its backend until the proxy is next cut.
    let primary = Postgres::builder().setting("max_connections", "400");
    let primary = primary.start().await?;
    let database = primary.database().await?;
    let mut client = database.connect().await?;
    oncebox_migrations::migrate(&mut client, &Default::default()).await?;
    client.batch_execute(&bank::schema()).await?;
    let replica = primary.replica(scenario.replication()).await?;
    Ok((Servers { primary, replica }, database))
}

async fn start_kafka(brokers: usize) -> Result<Kafka> {
    let kafka = (Kafka::builder().brokers(brokers).proxied())
        .property("group.consumer.min.session.timeout.ms", SESSION_MS)
        .property("group.consumer.session.timeout.ms", SESSION_MS)
        .property("group.consumer.min.heartbeat.interval.ms", "1000")
        .property("group.consumer.heartbeat.interval.ms", "1000");
    let kafka = kafka.start().await?;
    for topic in [bank::REQUESTS, bank::DEBITED, bank::CREDITED, bank::NOTICES] {
        kafka.create_topic(topic, bank::PARTITIONS, &[]).await?;
    }
    Ok(kafka)
}
