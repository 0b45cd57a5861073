//! One kind of run, and running a scenario's contenders in turn.

use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use crate::inbox::Handling;
use crate::lab::Lab;
use crate::publisher::{Product, Tuning};
use crate::report::{Outcome, Runs};
use crate::sample::Sample;
use crate::scale::Scale;
use crate::scenarios::{Plan, Scenario};
use crate::workload::Workload;
use crate::writer::Staging;
use crate::{drain, inbox, latency, writer};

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
}

impl Trial {
    async fn run(self, lab: &Lab) -> Result<Sample> {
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
        }
    }

    fn product(self) -> Option<Product> {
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

impl Scenario {
    /// How many steps it adds to the progress bar.
    pub(crate) fn steps(&self, rounds: usize) -> u64 {
        match &self.plan {
            Plan::Compare(contenders) => (contenders.len() * rounds) as u64,
            Plan::Soak(..) => 1,
        }
    }

    pub(crate) async fn run(
        &self,
        lab: &Lab,
        rounds: usize,
        progress: &ProgressBar,
    ) -> Result<Outcome> {
        let contenders = match &self.plan {
            Plan::Compare(contenders) => self.compare(lab, contenders, rounds, progress).await?,
            Plan::Soak(rate, time) => {
                lab.stop_worker().await;
                progress.set_message(self.name.clone());
                let stretches = latency::soak(lab, *rate, *time).await?;
                progress.inc(1);
                let quarters = QUARTERS
                    .into_iter()
                    .zip(stretches.chunks(stretches.len() / 4));
                quarters
                    .map(|(name, stretches)| Runs::new(name, stretches.to_vec()))
                    .collect()
            }
        };
        let targets = self.targets.iter().map(|target| target.judge(&contenders));
        Ok(Outcome {
            name: self.name.clone(),
            title: self.title.clone(),
            targets: targets.collect::<Result<_>>()?,
            contenders,
        })
    }

    async fn compare(
        &self,
        lab: &Lab,
        contenders: &[(&'static str, Trial)],
        rounds: usize,
        progress: &ProgressBar,
    ) -> Result<Vec<Runs>> {
        let mut products = contenders.iter().filter_map(|(_, trial)| trial.product());
        match products.find(|product| matches!(product, Product::Debezium(..))) {
            Some(product @ Product::Debezium(delivery, _)) => {
                progress.set_message(format!("{}: warming up Debezium", self.name));
                if let (_, true) = lab.worker(delivery).await? {
                    warm_up(lab, product).await.context("warming up Debezium")?;
                }
            }
            _ => lab.stop_worker().await,
        }

        let mut samples = vec![Vec::new(); contenders.len()];
        let mut order: Vec<_> = contenders.iter().enumerate().collect();
        for round in 1..=rounds {
            for &(index, (name, trial)) in &order {
                let run = format!("{}: {name}, run {round} of {rounds}", self.name);
                progress.set_message(run.clone());
                samples[index].push(trial.run(lab).await.context(run)?);
                progress.inc(1);
            }
            // So that no contender always follows the same other one.
            order.reverse();
        }
        if let Some(bench) = lab.kept.lock().await.take() {
            lab.clear(bench, &[]).await?;
        }
        let runs = contenders.iter().zip(samples);
        Ok(runs
            .map(|((name, _), samples)| Runs::new(name, samples))
            .collect())
    }
}

pub(crate) const QUARTERS: [&str; 4] = [
    "first quarter",
    "second quarter",
    "third quarter",
    "last quarter",
];
