//! What Postgres and Kafka hold at the end.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use oncebox_harness::{Database, Kafka, Record};
use tokio_postgres::Client;
use uuid::Uuid;

use super::Testimony;
use super::books::Books;
use crate::bank;
use crate::parcel::{self, Parcel};
use crate::rerun::RerunLog;
use crate::scenario::Scenario;
use crate::timer::{self, Step};

const KEY: &str = "coalesce(encode(key, 'escape'), '')";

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

/// A record on a topic for parcels, without its payload, which may be large.
#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) id: Option<Uuid>,
    pub(super) key: Option<Vec<u8>>,
    pub(super) size: usize,
    /// Whether the payload is the one that its id and size give.
    pub(super) is_intact: bool,
}

impl Arrival {
    pub(super) fn of(topic: &str, record: Record) -> Self {
        let id = record.id().and_then(|id| id.parse().ok());
        let payload = record.payload.unwrap_or_default();
        Self {
            topic: topic.to_owned(),
            partition: record.partition,
            offset: record.offset,
            id,
            key: record.key,
            size: payload.len(),
            is_intact: id.is_some_and(|id| payload == parcel::payload(id, payload.len())),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Evidence {
    pub(super) scenario: Scenario,
    /// In the order in which they were inserted.
    pub(crate) entries: Vec<Entry>,
    pub(crate) balance_total: i64,
    /// Each with its topic, in log order.
    pub(crate) records: Vec<(&'static str, Record)>,
    /// In the order in which each key's were committed.
    pub(crate) parcels: Vec<Parcel>,
    /// Each partition's are in log order.
    pub(crate) arrivals: Vec<Arrival>,
    pub(crate) timer_log: Vec<Step>,
    /// Each partition's are in log order.
    pub(crate) fired_timers: Vec<Record>,
    pub(super) waiting_timers: HashSet<Uuid>,
    pub(crate) rerun_log: RerunLog,
    pub(super) gathered_at: SystemTime,
    /// The key of each event that is still in the outbox.
    pub(super) unpublished: Vec<String>,
    pub(super) unpublished_ids: HashSet<Uuid>,
    /// The id and the key of each event that the relay shows as held.
    pub(crate) held_events: HashMap<Uuid, String>,
    pub(crate) held_topics: HashSet<String>,
    /// The key of each message that a consumer has set aside.
    pub(super) set_aside: Vec<String>,
    pub(crate) discarded_events: Vec<Uuid>,
    pub(crate) books: Books,
}

impl Evidence {
    pub(crate) async fn gather(
        scenario: Scenario,
        testimony: &Testimony,
        (database, branch): (&Database, Option<&Database>),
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
            let keys = format!("select {KEY} from oncebox.{table}");
            let rows = client.query(&keys, &[]).await?;
            anyhow::Ok(rows.iter().map(|row| row.get(0)).collect())
        };

        let rows = async |sql: &str| client.query(sql, &[]).await;
        let unpublished = rows("select id from oncebox.outbox").await?;
        let waiting_timers = rows("select id from oncebox.outbox_timer").await?;
        let held_events = rows(&format!("select id, {KEY} from oncebox.outbox_held_event")).await?;
        let held_topics = rows("select topic from oncebox.outbox_held_topic").await?;

        let discarded = rows("select id from oncebox.outbox_discarded").await?;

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
            parcels: parcels(&client).await?,
            arrivals: arrivals(testimony, kafka).await?,
            timer_log: timer::read_log(&client).await?,
            fired_timers: kafka.read_committed(timer::TOPIC).await?,
            waiting_timers: waiting_timers.iter().map(|row| row.get(0)).collect(),
            rerun_log: RerunLog::read(&client).await?,
            gathered_at: SystemTime::now(),
            unpublished: keys("outbox").await?,
            unpublished_ids: unpublished.iter().map(|row| row.get(0)).collect(),
            held_events: (held_events.iter().map(|row| (row.get(0), row.get(1)))).collect(),
            held_topics: held_topics.iter().map(|row| row.get(0)).collect(),
            set_aside: keys("inbox_set_aside").await?,
            discarded_events: discarded.iter().map(|row| row.get(0)).collect(),
            books: match branch {
                Some(branch) => Books::read(database, branch, kafka).await?,
                None => Books::default(),
            },
        })
    }
}

async fn parcels(client: &Client) -> Result<Vec<Parcel>> {
    const PARCELS: &str = "select id, topic, key, size, fate from parcels order by position";
    let rows = client.query(PARCELS, &[]).await?;
    let parcels = rows.iter().map(|row| {
        Ok(Parcel {
            id: row.get(0),
            topic: row.get(1),
            key: row.get(2),
            size: row.get::<_, i64>(3).try_into()?,
            fate: row.get::<_, &str>(4).parse()?,
        })
    });
    parcels.collect()
}

async fn arrivals(testimony: &Testimony, kafka: &Kafka) -> Result<Vec<Arrival>> {
    let topics = testimony.new_topics.iter().map(String::as_str);
    let reads = topics
        .chain([parcel::TOPIC, parcel::LONE_TOPIC])
        .map(|topic| async move {
            let records = kafka.read_committed(topic).await?.into_iter();
            anyhow::Ok(Vec::from_iter(records.map(|r| Arrival::of(topic, r))))
        });
    let deleted = testimony.deleted_parcels.iter();
    let deleted = deleted.map(|(topic, record)| Arrival::of(topic, record.clone()));
    let present: Vec<_> = stream::iter(reads).buffered(4).try_concat().await?;
    Ok(deleted.chain(present).collect())
}
