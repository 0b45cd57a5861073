//! One scenario: its contenders, run in turn, and its targets.

use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use crate::lab::Lab;
use crate::latency;
use crate::publisher::{ONCEBOX, Product};
use crate::report::Bound::{self, AtMost, ExceedsByAtMost};
use crate::report::{Outcome, Runs, Target};
use crate::sample::Metric;
use crate::trial::{Trial, warm_up};

pub(crate) const US: &str = "oncebox";

pub(crate) const QUARTERS: [&str; 4] = [
    "first quarter",
    "second quarter",
    "third quarter",
    "last quarter",
];

pub(crate) struct Scenario {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) plan: Plan,
    pub(crate) targets: Vec<Target>,
}

pub(crate) enum Plan {
    Compare(Vec<(&'static str, Trial)>),
    /// The same on servers of its own, which are like production's.
    CompareInProduction(Vec<(&'static str, Trial)>),
    /// One long run at this many transactions a second, compared with itself.
    Soak(u64, Duration),
}

impl Scenario {
    pub(crate) fn new(
        name: &str,
        title: &str,
        contenders: impl IntoIterator<Item = (&'static str, Trial)>,
    ) -> Self {
        Self::planned(name, title, Plan::Compare(contenders.into_iter().collect()))
    }

    pub(crate) fn planned(name: &str, title: &str, plan: Plan) -> Self {
        Self {
            name: name.to_owned(),
            title: title.to_owned(),
            plan,
            targets: Vec::new(),
        }
    }

    pub(crate) fn ratio(
        mut self,
        metric: Metric,
        of: &'static str,
        against: &'static str,
        bound: impl Into<Option<Bound>>,
    ) -> Self {
        self.targets.push(Target {
            metric,
            of,
            against: Some(against),
            bound: bound.into(),
        });
        self
    }

    pub(crate) fn difference(
        mut self,
        metric: Metric,
        of: &'static str,
        against: &'static str,
        most: f64,
    ) -> Self {
        self.targets.push(Target {
            metric,
            of,
            against: Some(against),
            bound: Some(ExceedsByAtMost(most)),
        });
        self
    }

    pub(crate) fn limit(mut self, metric: Metric, most: f64) -> Self {
        self.targets.push(Target {
            metric,
            of: US,
            against: None,
            bound: Some(AtMost(most)),
        });
        self
    }

    /// How many steps it adds to the progress bar.
    pub(crate) fn steps(&self, rounds: usize) -> u64 {
        match &self.plan {
            Plan::Compare(contenders) | Plan::CompareInProduction(contenders) => {
                (contenders.len() * rounds) as u64
            }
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
            Plan::CompareInProduction(contenders) => {
                lab.stop_worker().await;
                progress.set_message(format!("{}: starting and warming its servers", self.name));
                let lab = Lab::start(lab.scale, true).await?;
                warm_up(&lab, ONCEBOX).await?;
                self.compare(&lab, contenders, rounds, progress).await?
            }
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
        lab.clear_kept().await?;
        let runs = contenders.iter().zip(samples);
        Ok(runs
            .map(|((name, _), samples)| Runs::new(name, samples))
            .collect())
    }
}
