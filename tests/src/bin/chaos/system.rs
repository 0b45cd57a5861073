//! The servers and processes of one run.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use oncebox_harness::{Database, Kafka, Mishap, Postgres, Proxy, Replication, contains};

use crate::branch::{self, Branch};
use crate::feed::{self, Reader};
use crate::node::Node;
use crate::options::Options;
use crate::plan::{Plan, Role};
use crate::pooler::Pooler;
use crate::release::Release;
use crate::scenario::{Profile, Scenario};
use crate::service::SESSION_MS;
use crate::switches::{self, Switches};
use crate::{bank, logins, parcel, rerun, timer, topic};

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
    /// The controls have no branch, and no feeds.
    pub(crate) branch: Option<Branch>,
    pub(crate) switches: Switches,
    database: Mutex<Database>,
    leader: Arc<AtomicUsize>,
}

impl System {
    pub(crate) async fn start(options: &Options, logs: &Path) -> Result<Self> {
        let [plans @ .., branch_relay] = plans(options)?;
        let branch = async {
            match options.scenario.has_feeds() {
                true => (Branch::start_postgres(&branch_relay, options.isolation).await).map(Some),
                false => Ok(None),
            }
        };
        let ((servers, database), branch, kafka) = tokio::try_join!(
            start_postgres(options, &plans),
            branch,
            start_kafka(options)
        )?;
        let roles = plans.iter().map(|plan| plan.name).chain([logins::CLERK]);
        let pooler = Pooler::start(&database, roles).await?;
        let branch =
            branch.map(|server| Branch::new(server, &branch_relay, &kafka.brokers(), logs));
        let (branch, switches) = (branch.transpose()?, Switches(logs.join("switches")));
        let mut variables = vec![(switches::VARIABLE, switches.0.display().to_string())];
        variables.extend(
            branch
                .iter()
                .map(|it| (branch::VARIABLE, it.url_for_services())),
        );

        let [relay_a, relay_b, service_a, service_b, visitor] = plans.map(|plan| {
            let database = match plan.is_pooled {
                true => database.via(pooler.pgbouncer.port()),
                false => database.clone(),
            };
            Node::new(&plan, &database, &kafka.brokers(), &variables, logs).map(Arc::new)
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
            branch,
            switches,
            database: Mutex::new(database),
            leader: Arc::default(),
            kafka,
        };
        system.watch_for_the_leader();
        for node in system.all_relays().chain(&system.services) {
            node.start()?;
        }
        Ok(system)
    }

    /// The bank's database on the present primary, with no proxy between.
    pub(crate) fn database(&self) -> Database {
        self.database.lock().unwrap().clone()
    }

    pub(crate) fn branch(&self) -> Result<&Branch> {
        self.branch.as_ref().context("this scenario has no branch")
    }

    /// The bank's, and the branch's.
    pub(crate) fn all_relays(&self) -> impl Iterator<Item = &Arc<Node>> {
        (self.relays.iter()).chain(self.branch.iter().map(|branch| &branch.relay))
    }

    pub(crate) fn all_nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        (self.all_relays().chain(&self.services)).chain([&self.visitor])
    }

    /// Those that use the bank's database.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        (self.relays.iter().chain(&self.services)).chain([&self.visitor])
    }

    /// Whether any process has yet to be upgraded.
    pub(crate) fn runs_release(&self) -> bool {
        self.nodes().any(|node| node.runs_release())
    }

    /// How far a feed's consumer has come in each partition that it has begun.
    pub(crate) async fn stored_offsets(&self, topic: &str) -> Result<Vec<i64>> {
        const STORED: &str =
            "select next_offset from oncebox.inbox_offsets where topic = $1 order by partition";
        let database = match Reader::of(topic) {
            Reader::Orders => self.branch()?.database(),
            _ => self.database(),
        };
        let rows = database.connect().await?.query(STORED, &[&topic]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// How far a feed's consumer knows a partition to go.
    pub(crate) async fn known_end(&self, topic: &str, partition: i32) -> Result<i64> {
        const KNOWN: &str = "
            select greatest(next_offset, (landmarks -> 'ends' -> -1 ->> 'offset')::bigint)
            from oncebox.inbox_offsets where (topic, partition) = ($1, $2)";
        let client = self.database().connect().await?;
        Ok(client.query_one(KNOWN, &[&topic, &partition]).await?.get(0))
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
        if let Some(branch) = &self.branch {
            let log = branch.postgres.lock().await.log()?;
            std::fs::write(logs.join("branch-postgres.log"), log)?;
        }
        let log = self.postgres.lock().await.primary.log()?;
        Ok(std::fs::write(logs.join("postgres.log"), log)?)
    }
}

impl Scenario {
    pub(crate) fn has_feeds(self) -> bool {
        self == Self::ExactlyOnce
    }

    pub(crate) fn replication(self) -> Replication {
        match self {
            Self::AsyncFailover => Replication::Asynchronous,
            _ => Replication::Synchronous,
        }
    }
}

/// Between them, the nodes use each driver and each kind of handler, with a pooler and without.
fn plans(options: &Options) -> Result<[Plan; 6]> {
    let (this_program, is_storm) = (std::env::current_exe()?, options.profile == Profile::Storm);
    let relay = |name, outbox, is_pooled| {
        let mut arguments = vec!["relay", "--name", outbox];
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
        relay("relay-a", OUTBOX_NAME, false),
        relay("relay-b", OUTBOX_NAME, true),
        service("service-a", false, "--prepare-debits --batch-credits"),
        service("service-b", true, "--sqlx --batch-debits"),
        service("service-visitor", true, "--batch-debits --share-credits"),
        Plan {
            release: None,
            ..relay("relay-branch", "branch", false)
        },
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
    client.batch_execute(feed::SCHEMA).await?;
    logins::create(&client, plans, options.isolation, release).await?;
    let replica = primary.replica(options.scenario.replication()).await?;
    Ok((Servers { primary, replica }, database))
}

async fn start_kafka(options: &Options) -> Result<Kafka> {
    let kafka = Kafka::builder().brokers(options.brokers.into()).proxied();
    // By default, retention and compaction take minutes to act.
    let kafka = kafka
        .property("log.initial.task.delay.ms", "1000")
        .property("log.retention.check.interval.ms", "1000")
        .property("log.cleaner.backoff.ms", "2000");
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
    let feeds = Reader::ALL.iter().flat_map(|reader| reader.topics());
    let special = feeds
        .filter(|_| options.scenario.has_feeds())
        .chain([&parcel::LONE_TOPIC]);
    try_join_all(special.map(|name| topic::create_special(&kafka, name))).await?;
    Ok(kafka)
}
