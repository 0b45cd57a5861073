//! The result, counted from Postgres and from a `read_committed` consumer.

use std::collections::HashSet;
use std::fmt;

use anyhow::Result;
use oncebox_harness::Kafka;
use tokio_postgres::Client;

use crate::service::Product;

#[derive(Debug)]
pub(crate) struct Tally {
    sent: usize,
    rows: usize,
    events_out: usize,
    /// Missing rows and missing events.
    lost: usize,
    /// Surplus rows and surplus events.
    duplicated: usize,
}

impl Tally {
    pub(crate) async fn count(
        products: u32,
        client: &Client,
        kafka: &Kafka,
        input: &str,
        output: &str,
    ) -> Result<Self> {
        let rows = client.query("select id from products", &[]).await?;
        let rows: Vec<i64> = rows.iter().map(|row| row.get(0)).collect();
        let mut events = Vec::new();
        for record in kafka.wait_for_records(output, rows.len()).await? {
            events.push(serde_json::from_str::<Product>(&record.text())?.id);
        }

        let mut tally = Self {
            sent: kafka.read_committed(input).await?.len(),
            rows: rows.len(),
            events_out: events.len(),
            lost: 0,
            duplicated: 0,
        };
        for ids in [rows, events] {
            let mut missing: HashSet<i64> = (0..products.into()).collect();
            tally.duplicated += ids.iter().filter(|id| !missing.remove(id)).count();
            tally.lost += missing.len();
        }
        Ok(tally)
    }

    pub(crate) fn is_right(&self) -> bool {
        self.lost == 0 && self.duplicated == 0
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, count) in [
            ("sent", self.sent),
            ("duplicates skipped", self.sent.saturating_sub(self.rows)),
            ("rows", self.rows),
            ("events out", self.events_out),
            ("lost", self.lost),
            ("duplicated", self.duplicated),
        ] {
            writeln!(f, "{name:<20}{count:>6}")?;
        }
        f.write_str(match self.is_right() {
            true => "\nEach product was stored once and announced once.",
            false => "\nThe counts are WRONG.",
        })
    }
}
