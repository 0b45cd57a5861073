//! The customers. They use no product code, and remember what they were told.

mod requests;
mod tellers;

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::checker::{Testimony, Told};
use crate::system::System;

const TELLERS: u32 = 4;

/// The time between two poison messages, on each of the two ways in.
const POISON_INTERVAL: Duration = Duration::from_secs(90);

/// Tells everything that runs beside the faults when to stop.
pub(crate) type Stop = tokio::sync::watch::Receiver<bool>;

pub(crate) struct Workload<'a> {
    system: &'a System,
    next_transfer: AtomicI64,
    testimony: Mutex<Testimony>,
}

impl<'a> Workload<'a> {
    pub(crate) fn new(system: &'a System) -> Self {
        Self {
            system,
            next_transfer: AtomicI64::new(1),
            testimony: Mutex::default(),
        }
    }

    /// Starts `rate` transfers a second: three in four through Kafka, the rest in Postgres.
    pub(crate) async fn run(&self, mut random: fastrand::Rng, rate: u32, stop: Stop) -> Result<()> {
        let interval = Duration::from_secs(1) / rate;
        let teller = |_| self.teller(random.fork(), interval * TELLERS * 4, stop.clone());
        let tellers = join_all((0..TELLERS).map(teller));
        let requests = self.requests(random, interval * 4 / 3, stop.clone());
        tokio::join!(requests, tellers, self.unsendable_events(stop.clone())).0
    }

    pub(crate) fn testimony(&self) -> Testimony {
        self.testimony.lock().unwrap().clone()
    }

    fn next_transfer(&self) -> i64 {
        self.next_transfer.fetch_add(1, Ordering::Relaxed)
    }

    fn note(&self, transfer: i64, told: Told) {
        let mut testimony = self.testimony.lock().unwrap();
        testimony.transfers.insert(transfer, told);
    }
}

/// Sleeps until `moment`. False if the time to stop comes first.
pub(crate) async fn go_on_at(moment: Instant, stop: &mut Stop) -> bool {
    tokio::select! {
        biased;
        _ = stop.wait_for(|&stop| stop) => false,
        () = tokio::time::sleep_until(moment) => true,
    }
}
