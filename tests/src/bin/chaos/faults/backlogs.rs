//! Thousands of events at once: bad ones, or good ones under statistics that do not expect them.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::unique_name;
use oncebox_outbox::Event;
use tokio::time::sleep;
use tokio_postgres::GenericClient;

use super::Faults;
use super::catalog::{Fault, Flaw, Moment};
use crate::parcel::{self, Fate, Parcel};
use crate::{bank, topic};

const STRICT_TOPIC: &str = "strict";
const STRICT_CONFIG: [(&str, &str); 3] = [
    ("max.message.bytes", parcel::TIGHT_LIMIT),
    ("message.timestamp.before.max.ms", "3600000"),
    ("message.timestamp.after.max.ms", "3600000"),
];
const COMPACTED_TOPIC: &str = "compacted";
const CLOCK_ERROR: Duration = Duration::from_secs(3 * 3600);

pub(super) fn faults() -> Vec<Fault> {
    use {Flaw::*, Moment::*};
    let flaws = [
        TooOld,
        FromTheFuture,
        TooLarge,
        NoKey,
        NoSuchPartition,
        NoSuchTopic,
    ];
    let moments = [BeforeBacklog, BeforeBacklog, AtPeakOfBacklog].map(Fault::Analyze);
    flaws.map(Fault::Flood).into_iter().chain(moments).collect()
}

impl Flaw {
    fn topic(self) -> &'static str {
        match self {
            Self::TooOld | Self::FromTheFuture | Self::TooLarge => STRICT_TOPIC,
            Self::NoKey => COMPACTED_TOPIC,
            Self::NoSuchPartition | Self::NoSuchTopic => parcel::TOPIC,
        }
    }

    /// Bad parcels, each with a key of its own, and good ones mixed in.
    fn flood(self, random: &mut Rng) -> Vec<Parcel> {
        let count = match self {
            // These fill the disk, and each missing topic is looked up for the rest of the run.
            Self::TooLarge | Self::NoSuchTopic => random.usize(50..500),
            _ => random.usize(300..3000),
        };
        let (name, mut parcels) = (unique_name("flood"), Vec::new());
        for number in 0..count {
            let key = format!("{name}-{number}");
            let good = |key: &str| Parcel::new(self.topic(), key, 100);
            let mut bad = good(&key);
            bad.fate = Fate::Refused;
            match self {
                Self::TooLarge => bad.size = random.usize(17_000..parcel::ALWAYS_RANDOM),
                Self::NoKey => bad.key = None,
                Self::NoSuchTopic => {
                    bad.topic = format!("{}{key}", parcel::MISSING_TOPIC);
                    bad.fate = Fate::NoTopic;
                }
                Self::TooOld | Self::FromTheFuture | Self::NoSuchPartition => {}
            }
            let holds_its_key = bad.fate == Fate::Refused && bad.key.is_some();
            // Now and then a good parcel comes before it, after it, or beside it under another key.
            match random.u8(..30) {
                0 => parcels.extend([good(&key), bad]),
                1 if holds_its_key => {
                    let fate = Fate::BehindRefused;
                    parcels.extend([bad, Parcel { fate, ..good(&key) }]);
                }
                2 => parcels.extend([bad, good(&format!("{key}-good"))]),
                _ => parcels.push(bad),
            }
        }
        parcels
    }

    fn spoil(self, parcel: &Parcel, event: Event) -> Event {
        match self {
            _ if parcel.fate != Fate::Refused => event,
            Self::TooOld => event.timestamp(SystemTime::now() - CLOCK_ERROR),
            Self::FromTheFuture => event.timestamp(SystemTime::now() + CLOCK_ERROR),
            Self::NoSuchPartition => event.partition(bank::PARTITIONS),
            Self::TooLarge | Self::NoKey | Self::NoSuchTopic => event,
        }
    }
}

impl Faults<'_> {
    pub(super) async fn flood(&self, flaw: Flaw, random: &mut Rng) -> Result<bool> {
        let config: &[_] = match flaw.topic() {
            STRICT_TOPIC => &STRICT_CONFIG,
            COMPACTED_TOPIC => &[("cleanup.policy", "compact")],
            _ => &[],
        };
        if !config.is_empty() {
            let mut new = topic::for_parcels(flaw.topic());
            new.config = config.to_vec();
            self.create_topic(new).await?;
        }
        let parcels = flaw.flood(random);
        Ok((self.send_as(&parcels, |parcel, event| flaw.spoil(parcel, event))).await)
    }

    /// Two transactions stage a backlog in turns and commit a second apart. The first one's events
    /// then form many short runs, which is the hardest batch to fetch and to delete.
    pub(super) async fn analyze(&self, moment: Moment, random: &mut Rng) -> bool {
        let staged = async {
            let database = self.system.database();
            let (mut one, mut other) = (database.connect().await?, database.connect().await?);
            if matches!(moment, Moment::BeforeBacklog) {
                analyze_all_tables(&one).await?;
            }
            let (first, second) = (one.transaction().await?, other.transaction().await?);
            let keys = [unique_name("backlog"), unique_name("backlog")];
            for _ in 0..random.usize(30..100) {
                for (tx, key, count) in [(&first, &keys[0], 10), (&second, &keys[1], 90)] {
                    let parcel = |_| Parcel::new(parcel::TOPIC, key, parcel::SMALLEST);
                    let parcels: Vec<_> = (0..count).map(parcel).collect();
                    parcel::stage(tx, &parcels, |_, event| event).await?;
                }
            }
            first.commit().await?;
            if matches!(moment, Moment::AtPeakOfBacklog) {
                // It counts its own transaction's rows, which the relay cannot take away yet.
                analyze_all_tables(&second).await?;
            }
            sleep(Duration::from_secs(1)).await;
            anyhow::Ok(second.commit().await?)
        };
        staged.await.is_ok()
    }
}

async fn analyze_all_tables(client: &impl GenericClient) -> Result<()> {
    const TABLES: &str = "select string_agg('oncebox.' || tablename, ', ') from pg_tables where schemaname = 'oncebox'";
    let tables: String = client.query_one(TABLES, &[]).await?.get(0);
    // Waiting for one table while holding another could deadlock with the fault that locks them.
    let analyze = format!("analyze (skip_locked) {tables}");
    Ok(client.batch_execute(&analyze).await?)
}
