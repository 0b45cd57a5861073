//! What Postgres and Kafka hold at the end.

use anyhow::Result;
use oncebox_harness::{Database, Kafka, Record};

use crate::bank;
use crate::scenario::Scenario;

/// A row of `entries`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(super) id: i64,
    pub(super) transfer: i64,
    pub(super) is_credit: bool,
    pub(super) account: i32,
    /// Counts the account's entries under its row lock, and so gives their commit order.
    pub(super) version: i64,
}

#[derive(Debug)]
pub(crate) struct Evidence {
    pub(super) scenario: Scenario,
    /// In the order in which they were inserted.
    pub(crate) entries: Vec<Entry>,
    pub(crate) balance_total: i64,
    /// Each with its topic, in log order.
    pub(crate) records: Vec<(&'static str, Record)>,
    /// The key of each event that is still in the outbox.
    pub(super) unpublished: Vec<String>,
    /// The key of each message that a consumer has set aside.
    pub(super) set_aside: Vec<String>,
}

impl Evidence {
    pub(crate) async fn gather(
        scenario: Scenario,
        database: &Database,
        kafka: &Kafka,
    ) -> Result<Self> {
        let client = database.connect().await?;
        let entries =
            "select id, transfer, is_credit, account, version from entries order by position";
        let entries = client.query(entries, &[]).await?.into_iter();
        let entries = entries.map(|row| Entry {
            id: row.get(0),
            transfer: row.get(1),
            is_credit: row.get(2),
            account: row.get(3),
            version: row.get(4),
        });
        let total = "select sum(balance)::bigint from accounts";
        let keys = async |table: &str| {
            let keys = format!("select encode(key, 'escape') from oncebox.{table}");
            let rows = client.query(&keys, &[]).await?;
            anyhow::Ok(rows.iter().map(|row| row.get(0)).collect())
        };

        let mut records = Vec::new();
        for topic in [bank::DEBITED, bank::CREDITED, bank::NOTICES] {
            let read = kafka.read_committed(topic).await?;
            records.extend(read.into_iter().map(|record| (topic, record)));
        }
        Ok(Self {
            scenario,
            entries: entries.collect(),
            balance_total: client.query_one(total, &[]).await?.get(0),
            records,
            unpublished: keys("outbox").await?,
            set_aside: keys("inbox_set_aside").await?,
        })
    }
}
