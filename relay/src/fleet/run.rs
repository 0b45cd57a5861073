//! One process of a fleet: a task for each outbox on the list, and a thread for the group.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, OptionFuture};
use oncebox_connect::kafka::{self, FleetTopic};
use oncebox_core::{ServicePart, Stop};
use tokio::{
    sync::{oneshot, watch},
    task::{JoinError, JoinSet},
    time::interval,
};
use tracing::Instrument;

use super::{
    group::{Assignment, Group},
    health::FleetHealth,
    outboxes::{Entry, List, Outboxes},
    share::{Share, Shares},
    tenant::Tenant,
};
use crate::{error::Error, publish::Threads};

const GAUGE_INTERVAL: Duration = Duration::from_secs(1);
/// If leaving the group takes longer, the others find out when its session ends.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Relays many outboxes. Run as many processes as you like: Kafka deals the outboxes out among them.
///
/// ```no_run
/// # async fn serve(shutdown: tokio::sync::oneshot::Receiver<()>) -> Result<(), oncebox_relay::Error> {
/// let fleet = oncebox_relay::Fleet::builder("tenants", "localhost:9092").build()?;
/// let outboxes = fleet.outboxes();
/// tokio::spawn(fleet.run(shutdown));
///
/// outboxes.insert(outboxes.relay("acme", "postgres://relay@db-1/acme"))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Fleet {
    name: String,
    kafka: watch::Sender<kafka::Settings>,
    bounds: Bounds,
    outboxes: Outboxes,
    health: FleetHealth,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) connections: u32,
    pub(super) producers: u32,
    pub(super) backlogs: u32,
}

struct Tenants {
    health: FleetHealth,
    assignment: watch::Receiver<Assignment>,
    connections_per_server: u32,
    servers: HashMap<String, Share>,
    producers: Share,
    backlogs: Share,
    retries: Share,
    listed: HashMap<String, Listed>,
    /// For each name, the end of its latest task. The next one waits for it, since they share their gauges.
    ends: HashMap<String, oneshot::Receiver<()>>,
    tasks: JoinSet<()>,
}

struct Listed {
    entry: Entry,
    _stop_on_drop: watch::Sender<()>,
}

impl Fleet {
    pub(super) fn new(name: String, kafka: kafka::Settings, bounds: Bounds) -> Self {
        let outboxes = Outboxes::new(name.clone(), kafka.clone());
        Self {
            name,
            kafka: watch::Sender::new(kafka),
            bounds,
            outboxes,
            health: FleetHealth::default(),
        }
    }

    /// Its list, which starts empty.
    pub fn outboxes(&self) -> Outboxes {
        self.outboxes.clone()
    }

    /// With other settings, it joins its group anew.
    #[cfg(feature = "cli")]
    pub(crate) fn group_login(&self) -> watch::Sender<kafka::Settings> {
        self.kafka.clone()
    }

    /// A view of this process that stays live while it runs.
    pub fn health(&self) -> FleetHealth {
        self.health.clone()
    }

    /// Runs until `shutdown` completes, then finishes its batches and hands over its outboxes, within
    /// ten seconds. Dropping the future is as safe as a crash.
    ///
    /// # Errors
    /// Only if its thread for Kafka cannot run. Every outage, and every fault of an outbox, is waited out.
    pub async fn run(self, shutdown: impl Future) -> Result<(), Error> {
        let (assignment, threads) = (watch::Sender::default(), Threads::default());
        let bounds = self.bounds;
        let mut tenants = Tenants {
            health: self.health.clone(),
            assignment: assignment.subscribe(),
            connections_per_server: bounds.connections,
            servers: HashMap::new(),
            producers: Share::new(bounds.producers),
            backlogs: Share::new(bounds.backlogs),
            retries: Share::new(bounds.producers.min(bounds.connections).div_ceil(2)),
            listed: HashMap::new(),
            ends: HashMap::new(),
            tasks: JoinSet::new(),
        };
        self.health.set_member(false);
        let mut group = Group {
            topic: FleetTopic::new(&self.name),
            kafka: self.kafka.subscribe(),
            health: self.health,
            assignment,
        };
        let lost = |fault| Error::kafka(format_args!("cannot stay in the fleet's group: {fault}"));
        let take_part = move |stop| {
            group.take_part(&stop);
            Ok(((), ()))
        };
        let (member, ended) = threads.spawn(None, take_part).map_err(lost)?;

        let (mut list, mut gauges) = (self.outboxes.subscribe(), interval(GAUGE_INTERVAL));
        list.mark_changed();
        let (mut shutdown, mut ended) = (pin!(shutdown), pin!(ended));
        let result = loop {
            tokio::select! {
                _ = &mut shutdown => break Ok(()),
                ended = &mut ended => break ended.map_err(lost),
                Ok(()) = list.changed() => tenants.follow(&list.borrow_and_update()),
                _ = gauges.tick() => tenants.set_gauges(),
                Some(ended) = tenants.tasks.join_next() => if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                    std::panic::resume_unwind(panic)
                },
            }
        };
        // The next owners stand by until each lease is free.
        drop(member);
        tenants.listed.clear();
        while tenants.tasks.join_next().await.is_some() {}
        threads.wait_for_all(LEAVE_TIMEOUT).await;
        result
    }
}

impl ServicePart for Fleet {
    fn run_until(
        self,
        stop: Stop,
    ) -> BoxFuture<'static, Result<(), Box<dyn std::error::Error + Send + Sync>>> {
        Box::pin(async move { Ok(self.run(stop).await?) })
    }
}

impl Tenants {
    /// Stops and starts only the outboxes whose entries have changed.
    fn follow(&mut self, list: &List) {
        self.listed.retain(
            |name, listed| match (list.entries().get(name), &listed.entry) {
                (Some(Ok(new)), Ok(old)) => Arc::ptr_eq(new, old),
                (Some(Err(new)), Err(old)) => new.to_string() == old.to_string(),
                _ => false,
            },
        );
        self.ends
            .retain(|_, end| end.try_recv() == Err(oneshot::error::TryRecvError::Empty));
        for (name, entry) in list.entries() {
            if !self.listed.contains_key(name) {
                self.start(name, entry.clone());
            }
        }
    }

    fn start(&mut self, name: &str, entry: Entry) {
        let ((_stop_on_drop, listed), (running, end)) = (watch::channel(()), oneshot::channel());
        let tenant = Tenant {
            name: name.to_owned(),
            health: self.health.clone(),
            assignment: self.assignment.clone(),
            listed,
        };
        let work = entry.clone().map(|config| {
            let server = self.servers.entry(config.database.servers().to_lowercase());
            let shares = Shares {
                connections: server
                    .or_insert_with(|| Share::new(self.connections_per_server))
                    .clone(),
                producers: self.producers.clone(),
                backlogs: self.backlogs.clone(),
                retries: self.retries.clone(),
            };
            (config, shares)
        });
        let earlier = self.ends.insert(name.to_owned(), end);
        let task = async move {
            let _running = running;
            OptionFuture::from(earlier).await;
            match work {
                Ok((config, shares)) => tenant.run(config, shares).await,
                Err(error) => tenant.report(error).await,
            }
        };
        // A span at the level of errors puts the outbox's name on every line that is logged.
        self.tasks
            .spawn(task.instrument(tracing::error_span!("relay", outbox = name)));
        self.listed.insert(
            name.to_owned(),
            Listed {
                entry,
                _stop_on_drop,
            },
        );
    }

    fn set_gauges(&self) {
        let for_connections = self.servers.values().map(Share::waiting).sum();
        for (what, outboxes) in [
            ("connection", for_connections),
            ("producer", self.producers.waiting()),
            ("backlog", self.backlogs.waiting()),
        ] {
            metrics::gauge!("oncebox_fleet_waiting", "for" => what).set(outboxes as f64);
        }
        metrics::gauge!("oncebox_fleet_listed_outboxes").set(self.listed.len() as f64);
    }
}
