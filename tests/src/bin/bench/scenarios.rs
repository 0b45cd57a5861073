//! Every scenario: who is compared, on what, and against which targets.

use std::time::Duration;

use crate::inbox::Handling;
use crate::lab::Delivery::{AtLeastOnce, Once};
use crate::publisher::Product::{Debezium, Oncebox};
use crate::publisher::{AT_LEAST_ONCE, Tuning};
use crate::report::Bound::{AtLeast, AtMost};
use crate::sample::Metric::*;
use crate::scale::Scale;
use crate::scenario::{Plan, QUARTERS, Scenario, US};
use crate::service::{Contender, SPRING_VERSION};
use crate::timers::Fate;
use crate::trial::Trial;
use crate::workload::Workload;
use crate::writer::{Staging, WRITERS};

const TUNED: &str = "Debezium, tuned";
const DEFAULTS: &str = "Debezium, defaults";
const SHARED: &str = "oncebox, shared transactions";
const BARE: &str = "bare producer";

/// In an order that restarts Kafka Connect only once.
pub(crate) fn all(scale: Scale) -> Vec<Scenario> {
    let groups = [
        drains, latencies, costs, inboxes, spring, timers, console, fleet, strains, in_flight,
        production,
    ];
    groups.into_iter().flat_map(|group| group(scale)).collect()
}

fn million(scale: Scale) -> Workload {
    Workload::new(scale.count(1_000_000))
}

fn drains(scale: Scale) -> Vec<Scenario> {
    let base = million(scale);
    let contenders = |workload: Workload| {
        let tuning = match workload.topics {
            1 => Tuning::Throughput,
            _ => Tuning::ManyTopics,
        };
        [
            (US, Trial::Drain(Oncebox(Once), workload)),
            (TUNED, Trial::Drain(Debezium(Once, tuning), workload)),
        ]
    };
    let variant = |name, title, workload, least| {
        Scenario::new(name, title, contenders(workload)).ratio(Rate, US, TUNED, AtLeast(least))
    };
    let with_bare = contenders(base).into_iter().chain([
        (
            DEFAULTS,
            Trial::Drain(Debezium(Once, Tuning::Defaults), base),
        ),
        (BARE, Trial::BareProducer(base, "all")),
    ]);
    vec![
        Scenario::new("drain", "Drain 256 B events on 10,000 keys", with_bare)
            .ratio(Rate, US, TUNED, AtLeast(4.0))
            .ratio(Rate, US, BARE, None)
            .ratio(Memory, US, TUNED, AtMost(0.1))
            .ratio(CpuPerEvent, US, TUNED, AtMost(0.2))
            .ratio(WalPerEvent, US, TUNED, None),
        variant(
            "drain-1kb",
            "Drain 1 KB events",
            Workload {
                bytes: 1024,
                ..base
            },
            3.0,
        ),
        variant(
            "drain-hot-key",
            "Drain one hot key",
            Workload { keys: 1, ..base },
            2.0,
        ),
        variant(
            "drain-100-topics",
            "Drain over 100 topics",
            Workload {
                topics: 100,
                partitions: 1,
                ..base
            },
            2.0,
        ),
    ]
}

fn latencies(scale: Scale) -> Vec<Scenario> {
    // The rates share their code, and each costs two connectors.
    let rates: &[u64] = if scale == Scale::Smoke {
        &[20]
    } else {
        &[20, 500, 3000]
    };
    let mut scenarios = Vec::new();
    for (delivery, mode) in [(Once, "exactly-once"), (AtLeastOnce, "at-least-once")] {
        for &rate in rates {
            // A slow rate needs longer to have enough events for a 99th percentile.
            let trial = |product| {
                Trial::Latency(product, rate, scale.time(if rate < 100 { 30 } else { 15 }))
            };
            let mut contenders = vec![
                (US, trial(Oncebox(delivery))),
                (TUNED, trial(Debezium(delivery, Tuning::Latency))),
            ];
            // Its default poll interval decides its latency, so one rate shows it.
            if rate == 500 {
                contenders.push((DEFAULTS, trial(Debezium(delivery, Tuning::Defaults))));
            }
            let title = format!("Stage to consumer at {rate} a second, {mode}");
            let scenario = Scenario::new(&format!("latency-{mode}-{rate}"), &title, contenders);
            scenarios.push(scenario.ratio(P50, US, TUNED, AtMost(1.0)).ratio(
                P99,
                US,
                TUNED,
                AtMost(1.0),
            ));
        }
    }
    scenarios
}

fn costs(scale: Scale) -> Vec<Scenario> {
    let kilobytes = Workload {
        bytes: 1024,
        ..million(scale)
    };
    let (weaker, weakest) = ("oncebox, at least once", "bare producer, acks=1");
    let modes = [
        (US, Trial::Drain(Oncebox(Once), kilobytes)),
        (weaker, Trial::Drain(Oncebox(AtLeastOnce), kilobytes)),
        (weakest, Trial::BareProducer(kilobytes, "1")),
    ];
    let (prepared, unnamed) = ("own insert, prepared", "own insert, unnamed");
    let us_unnamed = "oncebox, unnamed";
    let stagings = [
        (US, Staging::Oncebox),
        (prepared, Staging::Prepared),
        (us_unnamed, Staging::OnceboxUnnamed),
        (unnamed, Staging::Unnamed),
    ];
    let writes = stagings.map(|(name, staging)| (name, Trial::Write(staging, scale.time(10))));
    vec![
        Scenario::new(
            "exactly-once-cost",
            "The cost of exactly-once, 1 KB events",
            modes,
        )
        .ratio(Rate, US, weaker, AtLeast(0.97))
        .ratio(Rate, US, weakest, None),
        Scenario::new("idle", "An idle relay", [(US, Trial::Idle(scale.time(60)))])
            .limit(CpuShare, 1.0)
            .limit(Queries, 20.0)
            .limit(FirstEvent, 100.0),
        Scenario::new("stage", "A business write and its event", writes)
            .ratio(Rate, US, prepared, AtLeast(0.95))
            .ratio(Rate, us_unnamed, unnamed, None)
            .ratio(WalPerEvent, US, prepared, None),
    ]
}

fn plain_handling(scale: Scale) -> Handling {
    let workload = Workload::new(scale.count(50_000));
    Handling {
        workload,
        concurrency: WRITERS as usize,
        batch: 1,
        in_turn: false,
        wait: Duration::ZERO,
    }
}

fn inboxes(scale: Scale) -> Vec<Scenario> {
    let plain = plain_handling(scale);
    let batched = Handling {
        workload: Workload::new(scale.count(500_000)),
        batch: 100,
        ..plain
    };
    let (batches, pgbench, pgbench_batches) = ("oncebox, batches", "pgbench", "pgbench, batches");
    let rivals = [
        (US, Trial::Inbox(plain)),
        (pgbench, Trial::Pgbench(plain)),
        (batches, Trial::Inbox(batched)),
        (pgbench_batches, Trial::Pgbench(batched)),
    ];
    let slow = |concurrency, events| {
        let workload = Workload {
            keys: 1000,
            partitions: 1,
            ..Workload::new(scale.count(events))
        };
        Trial::Inbox(Handling {
            workload,
            concurrency,
            wait: Duration::from_millis(5),
            ..plain
        })
    };
    let sequential = "one at a time";
    let slow_handlers = [(US, slow(32, 30_000)), (sequential, slow(1, 1000))];
    let pipelines = [
        (US, Trial::Pipeline(plain)),
        (
            SHARED,
            Trial::Pipeline(Handling {
                workload: Workload::new(scale.count(150_000)),
                in_turn: true,
                ..batched
            }),
        ),
        (batches, Trial::Pipeline(batched)),
    ];
    vec![
        Scenario::new("inbox", "The inbox, from Kafka", rivals)
            .ratio(Rate, US, pgbench, AtLeast(0.9))
            .ratio(Rate, batches, pgbench_batches, AtLeast(0.4))
            .ratio(Rate, batches, US, AtLeast(5.0)),
        Scenario::new(
            "inbox-slow-handler",
            "A 5 ms handler on one partition, 32 at a time",
            slow_handlers,
        )
        .ratio(Rate, US, sequential, AtLeast(25.0)),
        Scenario::new("pipeline", "Kafka, inbox, outbox, Kafka", pipelines).ratio(
            Rate,
            SHARED,
            batches,
            AtLeast(0.33),
        ),
    ]
}

fn spring(scale: Scale) -> Vec<Scenario> {
    let (jpa, jdbc) = ("Spring, JPA", "Spring, tuned");
    let (batches, jdbc_batches) = ("oncebox, batches", "Spring, tuned batches");
    let contenders = [
        (US, Contender::Oncebox, 25_000),
        (jdbc, Contender::SpringJdbc, 25_000),
        (jpa, Contender::SpringJpa, 15_000),
        (SHARED, Contender::OnceboxShared, 75_000),
        (batches, Contender::OnceboxBatches, 250_000),
        (jdbc_batches, Contender::SpringBatches, 250_000),
    ]
    .map(|(name, contender, events)| (name, Trial::Service(contender, scale.count(events))));
    let title = format!("A whole consumer, beside Spring Boot {SPRING_VERSION}");
    vec![
        Scenario::new("spring", &title, contenders)
            .ratio(Rate, US, jdbc, AtLeast(1.3))
            .ratio(Rate, US, jpa, None)
            .ratio(Rate, SHARED, jdbc, None)
            .ratio(Rate, batches, jdbc_batches, AtLeast(1.3))
            .ratio(Memory, US, jdbc, AtMost(0.1))
            .ratio(Memory, batches, jdbc_batches, AtMost(0.1)),
    ]
}

fn production(scale: Scale) -> Vec<Scenario> {
    let drains = [
        (US, Oncebox(Once)),
        (TUNED, Debezium(Once, Tuning::Throughput)),
    ];
    let drains = drains.map(|(name, product)| (name, Trial::Drain(product, million(scale))));
    let title = "Drain to three brokers, over TLS and at a distance";
    let scenario = Scenario::planned(
        "production",
        title,
        Plan::CompareInProduction(drains.into()),
    );
    vec![scenario.ratio(Rate, US, TUNED, AtLeast(2.5))]
}

fn timers(scale: Scale) -> Vec<Scenario> {
    let (timers, staged) = ("oncebox, timers", "oncebox, staged");
    let crowd = million(scale);
    let drains = [
        (timers, Trial::Crowd(crowd)),
        (staged, Trial::Drain(Oncebox(Once), crowd)),
    ];
    let live = [(US, Trial::BesideCrowd(crowd, 200, scale.time(20)))];
    let (rate, time) = (500, scale.time(15));
    let latencies = [
        (timers, Trial::Lateness(rate, time, scale.count(10_000_000))),
        (staged, Trial::Latency(Oncebox(Once), rate, time)),
    ];
    let (waiting, fired, cancelled) = (
        "oncebox, all waiting",
        "oncebox, all fired",
        "oncebox, all cancelled",
    );
    let looks = [
        (waiting, Fate::Waiting),
        (fired, Fate::Fired),
        (cancelled, Fate::Cancelled),
    ]
    .map(|(name, fate)| (name, Trial::Look(crowd.events, fate, scale.time(4))));
    vec![
        Scenario::new("timers-crowd", "Timers that are due at one instant", drains)
            .ratio(Rate, timers, staged, AtLeast(0.7))
            .ratio(Memory, timers, staged, AtMost(1.1)),
        Scenario::new(
            "timers-crowd-live",
            "Events staged during a crowd of timers",
            live,
        )
        .limit(P99, 1000.0),
        Scenario::new(
            "timers-lateness",
            "Due time to consumer at 500 a second",
            latencies,
        )
        .difference(P99, timers, staged, 100.0),
        Scenario::new(
            "timers-snapshot",
            "A look for due timers behind an old snapshot",
            looks,
        )
        .ratio(Buffers, fired, waiting, AtMost(2.0))
        .ratio(Buffers, cancelled, waiting, AtMost(2.0)),
    ]
}

fn console(scale: Scale) -> Vec<Scenario> {
    let (watched, alone) = ("oncebox, ten tabs", "oncebox, no console");
    let (backlog, failures) = (
        Workload::new(scale.count(10_000_000)),
        100_000.min(scale.count(1_000_000)),
    );
    let pages = [(US, Trial::ConsolePages(backlog, failures))];
    let drains = [(watched, 10), (alone, 0)]
        .map(|(name, tabs)| (name, Trial::DrainBesideConsole(backlog, failures, tabs)));
    vec![
        Scenario::new(
            "console-pages",
            "The console's pages on a crowded database",
            pages,
        )
        .limit(SlowestPage, 1000.0),
        Scenario::new("console-drain", "A drain beside the console", drains).ratio(
            Rate,
            watched,
            alone,
            AtLeast(0.9),
        ),
    ]
}

/// What one request at a time would cost, in place of checking each acknowledgement.
fn in_flight(scale: Scale) -> Vec<Scenario> {
    const ONE: &str = "-Xmax.in.flight=1";
    let (one, weaker, weaker_one) = (
        "max.in.flight=1",
        "at least once",
        "at least once, max.in.flight=1",
    );
    let flags: [(_, &[_]); 4] = [
        (US, &[]),
        (one, &[ONE]),
        (weaker, &[AT_LEAST_ONCE]),
        (weaker_one, &[AT_LEAST_ONCE, ONE]),
    ];
    let distant = |(name, flags)| {
        (
            name,
            Trial::DistantDrain(million(scale), Duration::from_millis(2), flags),
        )
    };
    let title = "A distant drain with one request in flight";
    let scenario = Scenario::new("distance-in-flight", title, flags.map(distant));
    vec![
        scenario
            .ratio(Rate, one, US, None)
            .ratio(Rate, weaker_one, weaker, None),
    ]
}

fn fleet(scale: Scale) -> Vec<Scenario> {
    let (many, in_turns, alone) = (
        "five times as many",
        "five times as many, in turns",
        "a lone relay",
    );
    let outboxes = if scale == Scale::Smoke { 4 } else { 100 };
    let idle = [
        (US, Trial::IdleFleet(outboxes, &[])),
        (
            many,
            Trial::IdleFleet(outboxes * 5, &["--connections-per-server=320"]),
        ),
        (in_turns, Trial::IdleFleet(outboxes * 5, &[])),
    ];
    let drains = [
        (US, Trial::FleetDrain(million(scale), outboxes)),
        (alone, Trial::Drain(Oncebox(Once), million(scale))),
    ];
    vec![
        Scenario::new(
            "fleet-idle",
            "100 idle outboxes in two processes, and their first events",
            idle,
        )
        .limit(ConnectionsEach, 1.0)
        .limit(QueriesEach, 2.0)
        .limit(P99, 2000.0)
        .limit(Memory, 400.0)
        .ratio(CpuShare, many, US, AtMost(5.0))
        .ratio(IdleMemory, many, US, AtMost(5.0))
        .ratio(Memory, many, US, AtMost(5.0)),
        Scenario::new(
            "fleet-failover",
            "One of two processes ends",
            [(US, Trial::FleetFailover(outboxes))],
        )
        .limit(AfterSigterm, 10.0)
        .limit(AfterSigkill, 30.0),
        Scenario::new(
            "fleet-drain",
            "One outbox of 100 drains, and ten others are busy",
            drains,
        )
        .ratio(Rate, US, alone, AtLeast(0.8))
        .limit(P99, 1000.0),
    ]
}

fn strains(scale: Scale) -> Vec<Scenario> {
    let (usual, strained) = ("oncebox, as usual", "oncebox, strained");
    let strain = |name, title, normal, hard, least| {
        Scenario::new(name, title, [(usual, normal), (strained, hard)]).ratio(
            Rate,
            strained,
            usual,
            AtLeast(least),
        )
    };
    let (base, plain) = (million(scale), plain_handling(scale));
    let drain = |workload| Trial::Drain(Oncebox(Once), workload);
    let tenfold = Workload {
        events: base.events * 10,
        ..base
    };

    let distant =
        |milliseconds| Trial::DistantDrain(base, Duration::from_millis(milliseconds), &[]);
    let soak = Scenario::planned(
        "soak",
        "A soak at 1,000 a second",
        Plan::Soak(1000, scale.time(1200)),
    );
    let [_, settled, _, last] = QUARTERS;
    vec![
        strain(
            "large-backlog",
            "A backlog ten times as large",
            drain(base),
            drain(tenfold),
            0.9,
        )
        .ratio(Memory, strained, usual, AtMost(1.1)),
        strain(
            "large-inbox",
            "An inbox full of ids",
            Trial::Inbox(plain),
            Trial::FullInbox(plain, scale.count(10_000_000)),
            0.8,
        ),
        strain(
            "held-snapshot",
            "Drain behind an old snapshot",
            drain(base),
            Trial::DrainBehindSnapshot(base, scale.time(300)),
            0.8,
        )
        .ratio(Memory, strained, usual, AtMost(1.1)),
        strain(
            "distance",
            "Drain with 2 ms more on each round trip",
            distant(0),
            distant(2),
            0.8,
        ),
        soak.ratio(TableSize, last, settled, AtMost(1.25))
            .ratio(Memory, last, settled, AtMost(1.1))
            .ratio(P99, last, settled, AtMost(1.25)),
    ]
}
