//! The table at the end of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::bank;
use crate::checker::{Evidence, Findings, Kind, Testimony, Told};
use crate::family::Family;
use crate::faults::Recovery;
use crate::flow::Stalls;
use crate::scenario::{Scenario, name};
use crate::timer::Action;

pub(crate) struct Report {
    pub(crate) title: String,
    pub(crate) scenario: Scenario,
    pub(crate) duration: Duration,
    pub(crate) faults: BTreeMap<Family, usize>,
    /// Empty after a storm.
    pub(crate) recoveries: Vec<Recovery>,
    pub(crate) testimony: Testimony,
    pub(crate) evidence: Evidence,
    pub(crate) findings: Findings,
    pub(crate) stalls: Stalls,
    /// From the last repair until no work was left.
    pub(crate) drained: Option<Duration>,
    pub(crate) objections: Vec<String>,
}

fn row(f: &mut fmt::Formatter<'_>, name: &str, value: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{name:<52}{value:>12}")
}

fn seconds(duration: Duration) -> String {
    format!("{:.1} s", duration.as_secs_f64())
}

fn or_never(duration: Option<Duration>) -> String {
    duration.map_or("never".to_owned(), seconds)
}

impl Report {
    fn write_timers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut set, mut won, mut lost) = (0, 0, 0);
        for step in &self.evidence.timer_log {
            match step.action {
                Action::Set(_) => set += 1,
                Action::Cancel { won: true, .. } => won += 1,
                Action::Cancel { won: false, .. } => lost += 1,
            }
        }
        row(f, "timers set", set)?;
        row(f, "timers in Kafka", self.evidence.fired_timers.len())?;
        row(f, "cancels that returned true", won)?;
        row(f, "cancels that returned false", lost)
    }

    fn write_feeds(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (testimony, books) = (&self.testimony, &self.evidence.books);
        let taken_back = testimony.restores.iter().map(|it| it.taken_back.len());
        row(f, "readings sent", testimony.readings.len())?;
        row(f, "readings in the ledger", books.ledger.len())?;
        row(f, "gaps recorded or widened", books.gaps.len())?;
        row(
            f,
            "orders that a restore took back",
            taken_back.sum::<usize>(),
        )?;
        row(f, "messages discarded", books.discarded.len())?;
        row(f, "events discarded", self.evidence.discarded_events.len())
    }

    fn write_backends(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut most = BTreeMap::new();
        for census in &self.testimony.censuses {
            let most = most.entry((&census.node, census.allowed)).or_default();
            *most = census.backends.max(*most);
        }
        most.into_iter().try_for_each(|((node, allowed), most)| {
            row(
                f,
                &format!("most backends of {node}, of {allowed} allowed"),
                most,
            )
        })
    }

    fn write_recoveries(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.recoveries.is_empty() {
            return Ok(());
        }
        let mut line = |[kind, count, lasted, slowest, median, longest]: [&str; 6]| {
            write!(
                f,
                "\n{kind:<20}{count:>7}{lasted:>15}{slowest:>18}{median:>17}{longest:>18}"
            )
        };
        line([
            "kind",
            "faults",
            "longest fault",
            "slowest transfer",
            "median recovery",
            "longest recovery",
        ])?;
        for &family in self.faults.keys() {
            let of_kind = || self.recoveries.iter().filter(|r| r.family == family);
            let mut took: Vec<_> = of_kind().map(|r| r.took).collect();
            took.sort_by_key(|took| took.unwrap_or(Duration::MAX));
            let Some(&longest) = took.last() else {
                continue;
            };
            line([
                &name(family),
                &took.len().to_string(),
                &or_never(of_kind().map(|r| r.lasted).max()),
                &or_never(of_kind().map(|r| r.slowest_transfer).max()),
                &or_never(took[took.len() / 2]),
                &or_never(longest),
            ])?;
        }
        writeln!(f)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duration = humantime::format_duration(self.duration);
        writeln!(f, "{}, {duration}\n", self.title)?;
        row(f, "faults", self.faults.values().sum::<usize>())?;
        for (&family, count) in &self.faults {
            row(f, &format!("  {}", name(family)), count)?;
        }

        let transfers = &self.testimony.transfers;
        let told = |told| transfers.values().filter(|&&t| t == told).count();
        let poison = told(Told::BehindPoison) + self.testimony.unsendable_keys.len();
        row(f, "transfers started", transfers.len())?;
        row(f, "  rolled back", told(Told::RolledBack))?;
        row(f, "  commit never answered", told(Told::Unknown))?;
        row(f, "duplicate requests", self.testimony.copies_sent)?;
        row(f, "poison messages", poison)?;
        row(f, "entries in Postgres", self.evidence.entries.len())?;
        row(f, "events in Kafka", self.evidence.records.len())?;
        row(f, "parcels staged", self.evidence.parcels.len())?;
        row(f, "parcels in Kafka", self.evidence.arrivals.len())?;
        self.write_timers(f)?;
        row(f, "reruns asked for", self.testimony.reruns.len())?;
        row(
            f,
            "messages run again",
            self.evidence.rerun_log.reruns.len(),
        )?;
        row(f, "events held", self.evidence.held_events.len())?;
        row(f, "topics held", self.evidence.held_topics.len())?;
        row(f, "topics created", self.testimony.new_topics.len())?;
        self.write_feeds(f)?;
        self.write_backends(f)?;
        row(f, "balance total at the start", bank::TOTAL)?;
        row(f, "balance total at the end", self.evidence.balance_total)?;
        row(f, "longest stall", seconds(self.stalls.longest))?;
        row(
            f,
            "time in stalls of over a second",
            seconds(self.stalls.total),
        )?;
        let drained = or_never(self.drained);
        row(f, "drained after the last repair in", drained)?;
        self.write_recoveries(f)?;

        writeln!(f)?;
        for kind in Kind::ALL
            .into_iter()
            .filter(|&kind| kind != Kind::Imbalance)
        {
            let note = if self.scenario.allows(kind) {
                " (allowed here)"
            } else {
                ""
            };
            row(f, &format!("{kind}{note}"), self.findings.count(kind))?;
        }
        writeln!(f)?;
        for objection in &self.objections {
            writeln!(f, "{objection}")?;
        }
        f.write_str(if self.objections.is_empty() {
            "PASSED"
        } else {
            "FAILED"
        })
    }
}
