//! Compares what each database committed with what a `read_committed` consumer sees.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use anyhow::Result;
use oncebox_harness::{Kafka, eventually};

use crate::{system::Tenant, writers::TIMER_KEY};

/// A key and a payload.
type Event = (String, String);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Findings {
    events: usize,
    timers: usize,
    lost: usize,
    duplicated: usize,
    reordered: usize,
    phantom: usize,
}

pub(crate) async fn until_empty(tenant: &Tenant) -> Result<()> {
    // A writer that was cut off may still be committing.
    const IS_EMPTY: &str = "select not exists (select from oncebox.outbox) and not exists (select from oncebox.outbox_timer)
        and not exists (select from pg_locks join pg_database d on d.oid = database where datname = current_database()
            and relation in ('counters'::regclass, 'timers'::regclass))";
    let client = tenant.database.connect().await?;
    let is_empty = || async { Ok(client.query_one(IS_EMPTY, &[]).await?.get(0)) };
    eventually(&format!("the outbox {} is empty", tenant.name), is_empty).await
}

impl Findings {
    pub(crate) async fn add(&mut self, tenant: &Tenant, kafka: &Kafka) -> Result<()> {
        let query = format!(
            "select key, n::text from counters, generate_series(1, last) n union all select '{TIMER_KEY}', name from timers"
        );
        let rows = tenant.database.connect().await?.query(&query, &[]).await?;
        // Markers may still be on their way. If events are lost, this gives up, and the count below shows it.
        let _ = kafka.wait_for_records(&tenant.topic, rows.len()).await;
        let records = kafka.read_committed(&tenant.topic).await?;
        self.compare(
            rows.iter().map(|row| (row.get(0), row.get(1))).collect(),
            records
                .iter()
                .map(|record| (record.key_text(), record.text())),
        );
        Ok(())
    }

    fn compare(&mut self, committed: HashSet<Event>, published: impl Iterator<Item = Event>) {
        let (mut missing, mut highest) = (committed.clone(), HashMap::new());
        for event in published {
            if !committed.contains(&event) {
                self.phantom += 1;
            } else if !missing.remove(&event) {
                self.duplicated += 1;
            } else if let Ok(number) = event.1.parse::<u32>() {
                let highest = highest.entry(event.0).or_insert(number);
                self.reordered += usize::from(number < *highest);
                *highest = number.max(*highest);
                self.events += 1;
            } else {
                self.timers += 1;
            }
        }
        self.lost += missing.len();
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.events > 0 && self.lost + self.duplicated + self.reordered + self.phantom == 0
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [
            ("events in Kafka", self.events),
            ("timers in Kafka", self.timers),
            ("lost", self.lost),
            ("duplicated", self.duplicated),
            ("reordered", self.reordered),
            ("phantom", self.phantom),
        ]
        .iter()
        .try_for_each(|(what, count)| writeln!(f, "{what:<39}{count:>9}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_fault_is_found() {
        let events = |payloads: &'static str| {
            payloads
                .split(' ')
                .map(|payload| ("k".to_owned(), payload.to_owned()))
        };
        let mut findings = Findings::default();
        findings.compare(events("1 2 a").collect(), events("1 a 2"));
        assert!(findings.is_clean());
        findings.compare(events("1 2 3 4").collect(), events("2 1 2 3 9"));
        assert_eq!(
            findings,
            Findings {
                events: 5,
                timers: 1,
                lost: 1,
                duplicated: 1,
                reordered: 1,
                phantom: 1
            }
        );
        assert!(!findings.is_clean());
    }
}
