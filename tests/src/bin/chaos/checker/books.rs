//! What Postgres and Kafka hold of the feeds at the end.

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::Result;
use oncebox_harness::{Database, Kafka, Record};

use crate::feed::{self, Reading};

/// A row of `inbox_gaps`, as it was at one of the times when a consumer wrote it.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) cause: String,
    pub(super) first: i64,
    pub(super) end: Option<i64>,
    pub(super) found_at: SystemTime,
}

#[derive(Debug, Default)]
pub(crate) struct Books {
    /// The bank's, in the order in which its rows were inserted.
    pub(crate) ledger: Vec<Reading>,
    pub(super) branch_ledger: Vec<Reading>,
    /// Each partition's are in log order.
    pub(super) invoices: Vec<Record>,
    /// The partition and offset of each record that compaction has left.
    pub(super) uncompacted: HashSet<(i32, i64)>,
    /// Those of all consumers, in both databases.
    pub(crate) gaps: Vec<Gap>,
    /// The payloads of the messages that were discarded.
    pub(crate) discarded: Vec<Vec<u8>>,
    /// A line for each event, topic or message that the branch holds.
    pub(super) held_at_branch: Vec<String>,
}

impl Books {
    pub(super) async fn read(bank: &Database, branch: &Database, kafka: &Kafka) -> Result<Self> {
        const GAPS: &str = "
            select topic, partition, cause, log.first_offset, log.end_offset, log.at
            from oncebox.inbox_gaps join gap_log log on log.gap = id order by log.at";
        const DISCARDED: &str = "select payload from oncebox.inbox_discarded";
        const HELD: &str = "
            select format('the invoice %s: %s', id, error) from oncebox.outbox_held_event
            union all select format('the topic %s: %s', topic, error) from oncebox.outbox_held_topic
            union all select format('an order in %s: %s', topic, error) from oncebox.inbox_set_aside";
        let (bank, branch) = (bank.connect().await?, branch.connect().await?);
        let mut books = Self::default();
        for (client, ledger) in [
            (&bank, &mut books.ledger),
            (&branch, &mut books.branch_ledger),
        ] {
            let rows = "select topic, number, entry from ledger order by position";
            ledger.extend(client.query(rows, &[]).await?.iter().map(|row| Reading {
                topic: row.get(0),
                number: row.get(1),
                entry: row.get(2),
                defect: None,
            }));
            (books.gaps).extend(client.query(GAPS, &[]).await?.iter().map(|row| Gap {
                topic: row.get(0),
                partition: row.get(1),
                cause: row.get(2),
                first: row.get(3),
                end: row.get(4),
                found_at: row.get(5),
            }));
            let discarded = client.query(DISCARDED, &[]).await?;
            (books.discarded).extend(discarded.iter().map(|row| row.get(0)));
        }
        let held = branch.query(HELD, &[]).await?;
        books.held_at_branch = held.iter().map(|row| row.get(0)).collect();
        books.invoices = kafka.read_committed(feed::INVOICES).await?;
        let left = kafka.read_committed(feed::COMPACTED).await?;
        books.uncompacted = left.iter().map(|r| (r.partition, r.offset)).collect();
        Ok(books)
    }
}
