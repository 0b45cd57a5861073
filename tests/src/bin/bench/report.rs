//! Results, as JSON and as Markdown tables.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use comfy_table::{Table, presets::ASCII_MARKDOWN};
use serde::Serialize;

use crate::interval::{geometric_mean, mean};
use crate::sample::{Metric, Sample, medians, percentile, show};
use crate::scale::Scale;

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) scale: Scale,
    /// The hardware, the servers' versions and the build.
    pub(crate) setting: String,
    pub(crate) scenarios: Vec<Outcome>,
}

#[derive(Serialize)]
pub(crate) struct Outcome {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) contenders: Vec<Runs>,
    pub(crate) targets: Vec<Verdict>,
}

#[derive(Serialize)]
pub(crate) struct Runs {
    pub(crate) name: &'static str,
    pub(crate) median: Sample,
    pub(crate) runs: Vec<Sample>,
}

/// One contender's median, or its runs against another's of the same rounds.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Target {
    pub(crate) metric: Metric,
    pub(crate) of: &'static str,
    pub(crate) against: Option<&'static str>,
    /// `None` for a figure that is only reported.
    pub(crate) bound: Option<Bound>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Bound {
    AtLeast(f64),
    AtMost(f64),
    /// For a difference, where the others are for a ratio.
    ExceedsByAtMost(f64),
}

#[derive(Serialize)]
pub(crate) struct Verdict {
    #[serde(flatten)]
    target: Target,
    value: f64,
    /// With 95% confidence.
    interval: Option<[f64; 2]>,
    /// `None` if there is no bound, or the interval spans it.
    met: Option<bool>,
}

impl Runs {
    pub(crate) fn new(name: &'static str, runs: Vec<Sample>) -> Self {
        Self {
            name,
            median: medians(&runs),
            runs,
        }
    }

    /// The median and, for several runs, their range.
    fn cell(&self, metric: Metric) -> String {
        let values = || self.runs.iter().filter_map(|run| run.get(&metric).copied());
        let range = values().reduce(f64::min).zip(values().reduce(f64::max));
        match (self.median.get(&metric), range) {
            (Some(&median), Some((least, most))) if self.runs.len() > 1 => {
                format!("{} ({}–{})", show(median), show(least), show(most))
            }
            (median, _) => median.copied().map(show).unwrap_or_default(),
        }
    }
}

impl Target {
    pub(crate) fn judge(self, contenders: &[Runs]) -> Result<Verdict> {
        let figures = |name| {
            let runs = contenders.iter().find(|runs| runs.name == name);
            let figures = runs.and_then(|runs| {
                runs.runs
                    .iter()
                    .map(|run| run.get(&self.metric).copied())
                    .collect::<Option<Vec<_>>>()
            });
            figures.with_context(|| format!("{name} has no figure for {}", self.metric.label()))
        };
        let ours = figures(self.of)?;
        let paired = |other, compare: fn(f64, f64) -> f64| {
            let pairs = ours.iter().zip(figures(other)?);
            anyhow::Ok(
                pairs
                    .map(|(&ours, theirs)| compare(ours, theirs))
                    .collect::<Vec<_>>(),
            )
        };
        let (value, interval) = match (self.against, self.bound) {
            (None, _) => (percentile(ours, 0.5), None),
            (Some(other), Some(Bound::ExceedsByAtMost(_))) => mean(&paired(other, |a, b| a - b)?),
            (Some(other), _) => geometric_mean(&paired(other, |a, b| a / b)?),
        };
        let [low, high] = interval.unwrap_or([value; 2]).map(|end| {
            self.bound.map(|bound| match bound {
                Bound::AtLeast(least) => end >= least,
                Bound::AtMost(most) | Bound::ExceedsByAtMost(most) => end <= most,
            })
        });
        let met = low.filter(|_| low == high);
        Ok(Verdict {
            target: self,
            value,
            interval,
            met,
        })
    }
}

impl Verdict {
    fn row(&self) -> [String; 4] {
        let Target {
            metric,
            of,
            against,
            bound,
        } = self.target;
        let (whose, unit) = match against {
            Some(other) if matches!(bound, Some(Bound::ExceedsByAtMost(_))) => {
                (format!("{of} − {other}"), "")
            }
            Some(other) => (format!("{of} ÷ {other}"), "×"),
            None => (of.to_owned(), ""),
        };
        let bound = match bound {
            Some(Bound::AtLeast(least)) => format!("≥ {least}{unit}"),
            Some(Bound::AtMost(most) | Bound::ExceedsByAtMost(most)) => format!("≤ {most}{unit}"),
            None => String::new(),
        };
        let verdict = match self.met {
            Some(true) => "met",
            Some(false) => "MISSED",
            None if bound.is_empty() => "",
            None => "undecided",
        };
        let interval = self
            .interval
            .map(|[low, high]| format!(" ({} to {})", show(low), show(high)));
        let value = format!("{}{unit}{}", show(self.value), interval.unwrap_or_default());
        [
            format!("{}: {whose}", metric.label()),
            value,
            bound,
            verdict.to_owned(),
        ]
    }
}

impl Outcome {
    pub(crate) fn markdown(&self) -> String {
        let metrics = self
            .contenders
            .iter()
            .flat_map(|runs| runs.median.keys().copied());
        let metrics: BTreeSet<_> = metrics.collect();
        let mut figures = table([""].into_iter().chain(metrics.iter().map(|m| m.label())));
        for runs in &self.contenders {
            let cells = metrics.iter().map(|&metric| runs.cell(metric));
            figures.add_row(
                [runs.name.to_owned()]
                    .into_iter()
                    .chain(cells)
                    .collect::<Vec<_>>(),
            );
        }
        let mut text = format!("## {} (`{}`)\n\n{figures}\n", self.title, self.name);
        if !self.targets.is_empty() {
            let mut targets = table(["Comparison", "Result", "Target", ""]);
            targets.add_rows(self.targets.iter().map(Verdict::row));
            text += &format!("\n{targets}\n");
        }
        text
    }
}

fn table<'a>(header: impl IntoIterator<Item = &'a str>) -> Table {
    let mut table = Table::new();
    table
        .load_style(ASCII_MARKDOWN)
        .set_header(header.into_iter().collect::<Vec<_>>());
    table
}
