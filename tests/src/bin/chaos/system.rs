//! The servers and processes of one run.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Database, Kafka, Mishap, Postgres, Proxy, Replication, contains};

use crate::node::Node;
use crate::options::Options;
use crate::plan::{Plan, Role};
use crate::pooler::Pooler;
use crate::release::Release;
use crate::scenario::{Profile, Scenario};
use crate::service::SESSION_MS;
use crate::{bank, logins, parcel, rerun, timer};

/// The relays' `--name`.
const OUTBOX_NAME: &str = "chaos";
/// Their transactional id, and the name of their marker topic.
pub(crate) const MARKER: &str = "oncebox-chaos";

/// Short, so that a few seconds of a freeze or a delay outlast them.
const STORM_TIMEOUTS: [&str; 4] = ["--lease", "3s", "--timeout", "5s"];

pub(crate) struct Servers {
    pub(crate) primary: Postgres,
    pub(crate) replica: Postgres,
}

pub(crate) struct System {
    pub(crate) scenario: Scenario,
    pub(crate) profile: Profile,
    pub(crate) kafka: Kafka,
    pub(crate) brokers: usize,
    /// Locked for the length of a fault.
    pub(crate) postgres: tokio::sync::Mutex<Servers>,
    pub(crate) pooler: Pooler,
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
        let plans = plans(options)?;
        let ((servers, database), kafka) =
            tokio::try_join!(start_postgres(options, &plans), start_kafka(options))?;
        let pooler = Pooler::start(&database, plans.iter().map(|plan| plan.name)).await?;

        let [relay_a, relay_b, service_a, service_b, visitor] = plans.map(|plan| {
            let database = match plan.is_pooled {
                true => database.via(pooler.pgbouncer.port()),
                false => database.clone(),
            };
            Node::new(&plan, &database, &kafka.brokers(), logs).map(Arc::new)
        });
        let system = Self {
            scenario: options.scenario,
            profile: options.profile,
            brokers: options.brokers.into(),
            postgres: servers.into(),
            pooler,
            relays: vec![relay_a?, relay_b?],
            services: vec![service_a?, service_b?],
            visitor: visitor?,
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

    /// Whether any process has yet to be upgraded.
    pub(crate) fn runs_release(&self) -> bool {
        self.nodes().any(|node| node.runs_release())
    }

    pub(crate) fn kafka_proxies(&self) -> Result<Vec<&Proxy>> {
        (0..self.brokers).map(|id| self.kafka.proxy(id)).collect()
    }

    /// Sends everyone's new connections to another primary.
    pub(crate) fn route_to(&self, primary: &Postgres) {
        let database = self.database().via(primary.port());
        *self.database.lock().unwrap() = database;
        let direct = self.nodes().filter(|node| !node.is_pooled);
        let proxies = direct.map(|node| &node.proxy);
        for proxy in proxies.chain([&self.tellers_proxy, &self.pooler.to_postgres]) {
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
        let log = self.pooler.pgbouncer.process().log();
        std::fs::write(logs.join("pgbouncer.log"), log)?;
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

/// Between them, the nodes use each driver and each kind of handler, with a pooler and without.
fn plans(options: &Options) -> Result<[Plan; 5]> {
    let (this_program, is_storm) = (std::env::current_exe()?, options.profile == Profile::Storm);
    let relay = |name, is_pooled| {
        let mut arguments = vec!["relay", "--name", OUTBOX_NAME];
        if is_storm {
            arguments.extend(STORM_TIMEOUTS);
        }
        if options.scenario == Scenario::AtLeastOnce {
            arguments.extend(["--delivery", "at-least-once"]);
        }
        Plan {
            name,
            role: Role::Relay,
            program: options.relay.as_ref().unwrap_or(&this_program).clone(),
            release: options.upgrade_from.clone(),
            arguments,
            is_pooled,
        }
    };
    let service = |name, is_pooled, flags: &'static str| Plan {
        name,
        role: match options.scenario {
            Scenario::NoInbox => Role::ServiceWithoutInbox,
            _ => Role::Service,
        },
        program: this_program.clone(),
        release: options.upgrade_from.clone(),
        arguments: (flags
            .split(' ')
            .chain(is_storm.then_some("--short-timeouts")))
        .collect(),
        is_pooled,
    };
    Ok([
        relay("relay-a", false),
        relay("relay-b", true),
        service("service-a", false, "--prepare-debits --batch-credits"),
        service("service-b", true, "--sqlx --batch-debits"),
        service("service-visitor", true, "--batch-debits --share-credits"),
    ])
}

async fn start_postgres(options: &Options, plans: &[Plan]) -> Result<(Servers, Database)> {
    // A swallowed connection keeps its backend until the proxy is next cut.
    let primary = Postgres::builder().setting("max_connections", "400");
    let primary = primary.start().await?;
    let database = primary.database().await?;
    let mut client = database.connect().await?;
    let release = options.upgrade_from.as_deref().map(Release);
    match release {
        Some(release) => release.migrate(&database)?,
        None => drop(oncebox_migrations::migrate(&mut client, &Default::default()).await?),
    }
    client.batch_execute(&bank::schema()).await?;
    client.batch_execute(parcel::SCHEMA).await?;
    client.batch_execute(timer::SCHEMA).await?;
    client.batch_execute(rerun::SCHEMA).await?;
    logins::create(&client, plans, options.isolation, release).await?;
    let replica = primary.replica(options.scenario.replication()).await?;
    Ok((Servers { primary, replica }, database))
}

async fn start_kafka(options: &Options) -> Result<Kafka> {
    let kafka = Kafka::builder().brokers(options.brokers.into()).proxied();
    let kafka = match options.profile {
        Profile::Storm => kafka
            .property("group.consumer.min.session.timeout.ms", SESSION_MS)
            .property("group.consumer.session.timeout.ms", SESSION_MS)
            .property("group.consumer.min.heartbeat.interval.ms", "1000")
            .property("group.consumer.heartbeat.interval.ms", "1000"),
        Profile::Calm => kafka
            .default_property("broker.session.timeout.ms")
            .default_property("broker.heartbeat.interval.ms")
            .default_property("group.initial.rebalance.delay.ms")
            .default_property("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
    };
    let kafka = kafka.start().await?;
    let topics = [
        bank::REQUESTS,
        bank::DEBITED,
        bank::CREDITED,
        bank::NOTICES,
        parcel::TOPIC,
        timer::TOPIC,
    ];
    try_join_all(topics.map(|topic| kafka.create_topic(topic, bank::PARTITIONS, &[]))).await?;
    Ok(kafka)
}
