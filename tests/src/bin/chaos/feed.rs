//! Feeds: numbered readings on topics that meet the faults which the bank cannot bear.
//!
//! Each handler adds a row to a ledger. The orders' ledger is in the branch's database, and their
//! handler also stages an invoice, by which the order reaches the bank's ledger like any reading.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Has one replica, and loses its end.
pub(crate) const LONE: &str = "lone";
pub(crate) const COMPACTED: &str = "snapshots";
pub(crate) const EXPIRING: &str = "expiring";
/// Is deleted and made anew.
pub(crate) const PASSING: &str = "passing";
/// Has messages that need an operator.
pub(crate) const FLAWED: &str = "flawed";
/// Is read under a window, with the key for an id.
pub(crate) const ALARMS: &str = "alarms";
/// Two topics whose ids both count from 1.
pub(crate) const ORDERS: [&str; 2] = ["east", "west"];
/// Is written by the branch's relay.
pub(crate) const INVOICES: &str = "invoices";

pub(crate) const PARTITIONS: i32 = 2;
pub(crate) const RETENTION: Duration = Duration::from_secs(10);
pub(crate) const WINDOW: Duration = Duration::from_secs(2);

/// Each topic that the run itself writes, with its compression.
pub(crate) const FEEDS: [(&str, &str); 8] = [
    (LONE, "zstd"),
    (COMPACTED, "lz4"),
    (EXPIRING, "gzip"),
    (PASSING, "snappy"),
    (FLAWED, "none"),
    (ALARMS, "lz4"),
    (ORDERS[0], "zstd"),
    (ORDERS[1], "none"),
];

/// Nothing makes a reading unique in `ledger`, so a second effect shows as a second row. A gap that
/// grows keeps its `found_at`, so `gap_log` notes when each of its extents was recorded.
pub(crate) const SCHEMA: &str = "
    create table ledger (position bigserial primary key, topic text, number bigint, entry bigint);
    create table gap_log (gap bigint, first_offset bigint, end_offset bigint, at timestamptz default clock_timestamp());
    create function log_gap() returns trigger language plpgsql as $$ begin
        insert into public.gap_log values (new.id, new.first_offset, new.end_offset);
        return null;
    end $$;
    create trigger log_gap after insert or update on oncebox.inbox_gaps for each row execute function log_gap();";

/// A consumer of feeds. Each service runs all four.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    Meters,
    /// Apart from the other meters, whose outages would make it pause its partitions.
    Lone,
    Alarms,
    /// It uses the branch's database.
    Orders,
}

impl Reader {
    /// In the order in which work flows.
    pub(crate) const ALL: [Self; 4] = [Self::Orders, Self::Meters, Self::Lone, Self::Alarms];

    pub(crate) fn of(topic: &str) -> Self {
        let reads = |reader: &Self| reader.topics().contains(&topic);
        let reader = Self::ALL.into_iter().find(reads);
        reader.expect("each feed has a reader")
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Meters => "meters",
            Self::Lone => "lone",
            Self::Alarms => "alarms",
            Self::Orders => "orders",
        }
    }

    pub(crate) fn topics(self) -> &'static [&'static str] {
        match self {
            Self::Meters => &[COMPACTED, EXPIRING, PASSING, FLAWED, INVOICES],
            Self::Lone => &[LONE],
            Self::Alarms => &[ALARMS],
            Self::Orders => &ORDERS,
        }
    }
}

/// Why a handler rejects a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Defect {
    /// The operator mends the handler, and retries it.
    Mendable,
    /// The operator discards it.
    Hopeless,
}

/// The payload of a reading or an invoice, and a row of a ledger.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Reading {
    pub(crate) topic: String,
    pub(crate) number: i64,
    /// New in each attempt of a handler, so that an invoice shows which attempt staged it.
    pub(crate) entry: i64,
    pub(crate) defect: Option<Defect>,
}

/// A reading that Kafka acknowledged.
#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) topic: &'static str,
    /// Counts the topic's readings from 1, in the order of sending.
    pub(crate) number: i64,
    pub(crate) key: String,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) defect: Option<Defect>,
}

impl Sent {
    /// Starts the keys that only one reading has, and that compaction must therefore leave.
    pub(crate) const OWN_KEY: &str = "only-";
}

/// What a fault destroyed of one partition: of the readings up to `last_number`, those from `first_offset` on.
#[derive(Clone, Debug)]
pub(crate) struct Loss {
    pub(crate) topic: &'static str,
    pub(crate) partition: i32,
    /// As a gap must name it.
    pub(crate) cause: &'static str,
    /// Just before it happened. The consumer had by then got over the topic's earlier losses.
    pub(crate) at: SystemTime,
    pub(crate) first_offset: i64,
    pub(crate) last_number: i64,
}

/// What a restore of the branch's database undid, by the entries of its ledger.
#[derive(Clone, Debug, Default)]
pub(crate) struct Restore {
    pub(crate) taken_back: HashSet<i64>,
    /// Their invoices were in the backup's outbox, and may have been published since.
    pub(crate) pending: HashSet<i64>,
}
