//! What one run measured.

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) type Sample = BTreeMap<Metric, f64>;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(crate) enum Metric {
    #[serde(rename = "p50_ms")]
    P50,
    #[serde(rename = "p99_ms")]
    P99,
    #[serde(rename = "per_second")]
    Rate,
    #[serde(rename = "cpu_us_per_event")]
    CpuPerEvent,
    #[serde(rename = "cpu_percent")]
    CpuShare,
    #[serde(rename = "memory_mb")]
    Memory,
    #[serde(rename = "wal_bytes_per_event")]
    WalPerEvent,
    #[serde(rename = "queries_per_second")]
    Queries,
    #[serde(rename = "first_event_ms")]
    FirstEvent,
    #[serde(rename = "tables_mb")]
    TableSize,
    #[serde(rename = "buffers_per_look")]
    Buffers,
    #[serde(rename = "slowest_page_ms")]
    SlowestPage,
    #[serde(rename = "idle_memory_mb")]
    IdleMemory,
    #[serde(rename = "connections_each")]
    ConnectionsEach,
    #[serde(rename = "queries_per_second_each")]
    QueriesEach,
    #[serde(rename = "all_published_s")]
    AllPublished,
    #[serde(rename = "after_sigterm_s")]
    AfterSigterm,
    #[serde(rename = "after_sigkill_s")]
    AfterSigkill,
}

impl Metric {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::P50 => "p50, ms",
            Self::P99 => "p99, ms",
            Self::Rate => "events a second",
            Self::CpuPerEvent => "CPU µs an event",
            Self::CpuShare => "% of a core",
            Self::Memory => "peak memory, MB",
            Self::WalPerEvent => "WAL bytes an event",
            Self::Queries => "queries a second",
            Self::FirstEvent => "first event, ms",
            Self::TableSize => "tables, MB",
            Self::Buffers => "buffers a look",
            Self::SlowestPage => "slowest page, ms",
            Self::IdleMemory => "idle memory, MB",
            Self::ConnectionsEach => "connections each",
            Self::QueriesEach => "queries a second each",
            Self::AllPublished => "one event in each, s",
            Self::AfterSigterm => "after SIGTERM, s",
            Self::AfterSigkill => "after SIGKILL, s",
        }
    }
}

/// The least value that `share` of the values do not exceed.
pub(crate) fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = (share * values.len() as f64).ceil() as usize;
    values
        .get(rank.saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

/// Each metric's median over the samples.
pub(crate) fn medians(samples: &[Sample]) -> Sample {
    let median = |metric: &Metric| {
        let values = samples
            .iter()
            .filter_map(|sample| sample.get(metric).copied());
        (*metric, percentile(values, 0.5))
    };
    samples
        .iter()
        .take(1)
        .flat_map(Sample::keys)
        .map(median)
        .collect()
}

/// Three significant digits, or a whole number with separators.
pub(crate) fn show(value: f64) -> String {
    if value < 100.0 {
        return format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
    }
    let mut digits = format!("{value:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_rank() {
        assert_eq!(percentile([9.0, 1.0, 5.0], 0.5), 5.0);
        assert_eq!(percentile((1..=200).map(f64::from), 0.99), 198.0);
    }

    #[test]
    fn figures_are_rounded_for_reading() {
        let shown = [0.034, 12.34, 999.4, 1234.0, 1234567.0].map(show);
        assert_eq!(shown, ["0.03", "12.3", "999", "1,234", "1,234,567"]);
    }
}
