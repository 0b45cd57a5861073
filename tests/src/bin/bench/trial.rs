//! One kind of run, and the warm-up.

use std::time::Duration;

use anyhow::Result;

use crate::inbox::Handling;
use crate::lab::Lab;
use crate::publisher::{Product, Tuning};
use crate::sample::Sample;
use crate::scale::Scale;
use crate::service::Contender;
use crate::timers::{self, Fate};
use crate::workload::Workload;
use crate::writer::Staging;
use crate::{console, drain, fleet, inbox, latency, services, writer};

/// A JVM reaches its full speed only after about this many events.
const JVM_WARM_UP: u64 = 2_000_000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trial {
    Drain(Product, Workload),
    /// With this much added to each round trip, and these flags for the relay.
    DistantDrain(Workload, Duration, &'static [&'static str]),
    /// After a snapshot has been held this long.
    DrainBehindSnapshot(Workload, Duration),
    /// With this value of `acks`.
    BareProducer(Workload, &'static str),
    /// At this many transactions a second.
    Latency(Product, u64, Duration),
    Idle(Duration),
    Write(Staging, Duration),
    Inbox(Handling),
    /// With this many ids in it from the start.
    FullInbox(Handling, u64),
    Pgbench(Handling),
    Pipeline(Handling),
    /// With this many messages.
    Service(Contender, u64),
    Crowd(Workload),
    /// At this many transactions a second, for this long at most.
    BesideCrowd(Workload, u64, Duration),
    /// At this many timers a second, for this long, with this many more waiting.
    Lateness(u64, Duration, u64),
    /// Past this many timers, for this long.
    Look(u64, Fate, Duration),
    /// With this backlog, and this many failures.
    ConsolePages(Workload, u64),
    /// With this many failures, and this many tabs.
    DrainBesideConsole(Workload, u64, usize),
    /// With this many outboxes, and these flags for each process.
    IdleFleet(u64, &'static [&'static str]),
    /// With this many outboxes.
    FleetFailover(u64),
    /// In one of this many outboxes.
    FleetDrain(Workload, u64),
}

impl Trial {
    pub(crate) async fn run(self, lab: &Lab) -> Result<Sample> {
        match self {
            Self::Drain(product, workload) => drain::plain(lab, product, workload).await,
            Self::DistantDrain(workload, delay, flags) => {
                drain::distant(lab, workload, delay, flags).await
            }
            Self::DrainBehindSnapshot(workload, held) => {
                drain::behind_snapshot(lab, workload, held).await
            }
            Self::BareProducer(workload, acks) => drain::bare(lab, workload, acks).await,
            Self::Latency(product, rate, time) => latency::steady(lab, product, rate, time).await,
            Self::Idle(quiet) => latency::idle(lab, quiet).await,
            Self::Write(staging, time) => writer::flat_out(lab, staging, time).await,
            Self::Inbox(handling) => inbox::alone(lab, handling).await,
            Self::FullInbox(handling, ids) => inbox::full(lab, handling, ids).await,
            Self::Pgbench(handling) => inbox::pgbench(lab, handling).await,
            Self::Pipeline(handling) => inbox::pipeline(lab, handling).await,
            Self::Service(contender, events) => services::run(lab, contender, events).await,
            Self::IdleFleet(outboxes, flags) => fleet::idle(lab, outboxes, flags).await,
            Self::FleetFailover(outboxes) => fleet::failover(lab, outboxes).await,
            Self::FleetDrain(workload, outboxes) => fleet::drain(lab, workload, outboxes).await,
            Self::Crowd(workload) => timers::crowd(lab, workload).await,
            Self::BesideCrowd(crowd, rate, time) => {
                timers::beside_crowd(lab, crowd, rate, time).await
            }
            Self::Lateness(rate, time, waiting) => timers::lateness(lab, rate, time, waiting).await,
            Self::Look(count, fate, time) => timers::look(lab, count, fate, time).await,
            Self::ConsolePages(pending, failures) => console::pages(lab, pending, failures).await,
            Self::DrainBesideConsole(workload, failures, tabs) => {
                console::drain(lab, workload, failures, tabs).await
            }
        }
    }

    pub(crate) fn product(self) -> Option<Product> {
        match self {
            Self::Drain(product, _) | Self::Latency(product, ..) => Some(product),
            _ => None,
        }
    }
}

/// Warms the broker, and for Debezium its worker: first with a backlog, then with small batches.
pub(crate) async fn warm_up(lab: &Lab, product: Product) -> Result<()> {
    // Each connector costs seconds, and oncebox's warm-up runs the same code.
    if lab.scale == Scale::Smoke && matches!(product, Product::Debezium(..)) {
        return Ok(());
    }
    let tuned = |tuning| match product {
        Product::Debezium(delivery, _) => Product::Debezium(delivery, tuning),
        Product::Oncebox(_) => product,
    };
    let backlog = Workload::new(lab.scale.count(JVM_WARM_UP));
    Trial::Drain(tuned(Tuning::Throughput), backlog)
        .run(lab)
        .await?;
    Trial::Latency(tuned(Tuning::Latency), 1000, lab.scale.time(30))
        .run(lab)
        .await
        .map(drop)
}
