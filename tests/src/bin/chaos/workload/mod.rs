//! The customers. They remember what they were told.

pub(crate) mod feeds;
mod line;
mod operators;
mod repairs;
mod requests;
mod schedulers;
mod senders;
mod tellers;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tokio_postgres::error::SqlState;

use crate::bank::Leg;
use crate::checker::{Testimony, Told};
use crate::feed::FEEDS;
use crate::flow::Flow;
use crate::stop::Stop;
use crate::system::System;
use line::Line;

const TELLERS: u32 = 4;
const SENDERS: u32 = 2;
const SCHEDULERS: u32 = 4;

/// How Postgres ends a transaction for another session's sake. No fault of the run causes these.
const ABORTS: [SqlState; 5] = [
    SqlState::T_R_SERIALIZATION_FAILURE,
    SqlState::T_R_DEADLOCK_DETECTED,
    SqlState::LOCK_NOT_AVAILABLE,
    SqlState::QUERY_CANCELED,
    SqlState::TOO_MANY_CONNECTIONS,
];

/// The time between two poison messages, on each of the two ways in.
const POISON_INTERVAL: Duration = Duration::from_secs(90);

pub(crate) struct Workload<'a> {
    system: &'a System,
    pub(crate) flow: Flow,
    next_transfer: AtomicI64,
    lines: HashMap<&'static str, tokio::sync::Mutex<Line>>,
    testimony: Mutex<Testimony>,
}

impl<'a> Workload<'a> {
    pub(crate) fn new(system: &'a System, late: Duration) -> Self {
        let line = |compression| Line {
            compression,
            ..Line::default()
        };
        Self {
            system,
            lines: FEEDS
                .map(|(topic, codec)| (topic, line(codec).into()))
                .into(),
            flow: Flow::new(late),
            next_transfer: AtomicI64::new(1),
            testimony: Mutex::default(),
        }
    }

    /// Starts `rate` transfers a second: three in four through Kafka, the rest in Postgres.
    /// Parcels and readings are sent, timers set and reruns asked for beside them.
    pub(crate) async fn run(&self, mut random: fastrand::Rng, rate: u32, stop: Stop) -> Result<()> {
        let interval = Duration::from_secs(1) / rate;
        let teller = |_| self.teller(random.fork(), interval * TELLERS * 4, stop.clone());
        let tellers = join_all((0..TELLERS).map(teller));
        let senders = join_all((0..SENDERS).map(|_| self.sender(random.fork(), stop.clone())));
        let parcels = async { tokio::join!(senders, self.change_prices(stop.clone())) };
        let scheduler = |number| self.scheduler(number, random.fork(), stop.clone());
        let timers = join_all((0..SCHEDULERS).map(scheduler));
        let operator = |leg| self.operator(leg, random.fork(), stop.clone());
        let reruns = join_all([Leg::Debit, Leg::Credit].map(operator));
        let feeds = FEEDS.iter().filter(|_| self.system.scenario.has_feeds());
        let feeds = try_join_all(feeds.map(|feed| self.feed(feed.0, random.fork(), stop.clone())));
        let requests = self.requests(random, interval * 4 / 3, stop.clone());
        let unsendable = self.unsendable_events(stop.clone());
        let others = async { Ok(tokio::join!(tellers, parcels, timers, reruns, unsendable)) };
        tokio::try_join!(requests, feeds, others).map(drop)
    }

    pub(crate) fn testimony(&self) -> Testimony {
        self.testimony.lock().unwrap().clone()
    }

    /// Adds what a fault has seen or done to the testimony.
    pub(crate) fn testify(&self, add: impl FnOnce(&mut Testimony)) {
        add(&mut self.testimony.lock().unwrap());
    }

    /// Whether a teller has been told of the commit of a later transfer than this.
    pub(crate) fn has_committed_after(&self, transfer: i64) -> bool {
        let testimony = self.testimony.lock().unwrap();
        let mut later = testimony.transfers.range(transfer..);
        later.any(|(_, &told)| told == Told::Committed)
    }

    pub(crate) fn next_transfer(&self) -> i64 {
        self.next_transfer.fetch_add(1, Ordering::Relaxed)
    }

    fn note(&self, transfer: i64, told: Told) {
        self.testify(|testimony| _ = testimony.transfers.insert(transfer, told));
        if matches!(told, Told::Queued | Told::Committed) {
            self.flow.expect(transfer);
        }
    }

    /// Notes a transaction that Postgres aborted. Other failures are the work of the faults.
    fn unless_aborted<T>(&self, who: &str, outcome: Result<T>) -> Option<T> {
        if let Err(error) = &outcome
            && let Some(cause) = error.chain().find_map(|cause| cause.downcast_ref())
            && let Some(refusal) = tokio_postgres::Error::as_db_error(cause)
            && ABORTS.contains(refusal.code())
        {
            let abort = format!("{who} was told {:?}", refusal.message());
            self.testify(|testimony| testimony.aborts.push(abort));
        }
        outcome.ok()
    }
}
