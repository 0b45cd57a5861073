//! The table at the end of a run.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::bank;
use crate::checker::{Evidence, Findings, Kind, Testimony, Told};
use crate::scenario::Scenario;
use crate::stalls::Stalls;

pub(crate) struct Report {
    pub(crate) title: String,
    pub(crate) scenario: Scenario,
    pub(crate) duration: Duration,
    pub(crate) faults: BTreeMap<&'static str, usize>,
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

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duration = humantime::format_duration(self.duration);
        writeln!(f, "{}, {duration}\n", self.title)?;
        row(f, "faults", self.faults.values().sum::<usize>())?;
        for (group, count) in &self.faults {
            row(f, &format!("  {group}"), count)?;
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
        row(f, "balance total at the start", bank::TOTAL)?;
        row(f, "balance total at the end", self.evidence.balance_total)?;
        row(f, "longest stall", seconds(self.stalls.longest))?;
        row(
            f,
            "time in stalls of over a second",
            seconds(self.stalls.total),
        )?;
        let drained = self.drained.map_or("never".to_owned(), seconds);
        row(f, "drained after the last repair in", drained)?;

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
