//! Parcels: events of any size, for any topic, some of which Kafka cannot take.
//!
//! No service consumes them. Each is listed in a table by the transaction that stages it, so that
//! the checker knows what must have become of it.

use std::str::FromStr;

use anyhow::{Context, Result};
use fastrand::Rng;
use oncebox_outbox::{Event, Outbox};
use tokio_postgres::Transaction;
use uuid::Uuid;

/// The topic that exists from the start.
pub(crate) const TOPIC: &str = "parcels";
/// So does this one, with a single replica.
pub(crate) const LONE_TOPIC: &str = "lone-parcels";
/// Starts the names of the topics that are never created.
pub(crate) const MISSING_TOPIC: &str = "missing-";

pub(crate) const SMALLEST: usize = 10;
pub(crate) const LARGEST: usize = 900_000;
/// No payload up to this size can be compressed.
pub(crate) const ALWAYS_RANDOM: usize = 32_768;

/// A `max.message.bytes`, and a size that is too much for it.
pub(crate) const TIGHT_LIMIT: &str = "16384";
pub(crate) const OVER_TIGHT_LIMIT: usize = 20_000;

pub(crate) const SCHEMA: &str = "
    create table parcels (
        id uuid primary key, position bigserial, topic text, key text, size bigint, fate text
    );
    create table price as select 1::bigint as cents;";

/// What must have become of a parcel at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Published,
    /// It is in the outbox, and held.
    Refused,
    /// It is in the outbox, where it waits for a refused one of its key.
    BehindRefused,
    /// It is in the outbox, and its topic is held.
    NoTopic,
    /// It is published, once the operator has raised its topic's limit and retried it.
    Retried,
    /// The operator has discarded it, and a copy is kept.
    Discarded,
}

impl FromStr for Fate {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        use Fate::*;
        let mut fates = [
            Published,
            Refused,
            BehindRefused,
            NoTopic,
            Retried,
            Discarded,
        ]
        .into_iter();
        let fate = fates.find(|fate| format!("{fate:?}") == name);
        fate.with_context(|| format!("{name:?} is no fate"))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Parcel {
    pub(crate) id: Uuid,
    pub(crate) topic: String,
    pub(crate) key: Option<String>,
    pub(crate) size: usize,
    pub(crate) fate: Fate,
}

impl Parcel {
    /// One that must be published.
    pub(crate) fn new(topic: &str, key: &str, size: usize) -> Self {
        Self {
            id: Uuid::new_v4(),
            topic: topic.to_owned(),
            key: Some(key.to_owned()),
            size,
            fate: Fate::Published,
        }
    }

    pub(crate) fn event(&self) -> Event {
        let event = Event::new(&self.topic, payload(self.id, self.size)).id(self.id);
        match &self.key {
            Some(key) => event.key(key.as_str()),
            None => event,
        }
    }
}

/// Every order of magnitude comes up, and the small ones most often. The mean is about 50 KB.
pub(crate) fn any_size(random: &mut Rng) -> usize {
    let ratio = (LARGEST / SMALLEST) as f64;
    match random.u8(..100) {
        0 => LARGEST,
        _ => (SMALLEST as f64 * ratio.powf(random.f64().powi(2))) as usize,
    }
}

/// Bytes that depend on the id. Three large payloads in four repeat themselves, to spare the disk.
pub(crate) fn payload(id: Uuid, size: usize) -> Vec<u8> {
    let mut random = Rng::with_seed(id.as_u64_pair().1);
    let repeats = size > ALWAYS_RANDOM && random.u8(..4) > 0;
    let mut block = vec![0; if repeats { 251 } else { size.max(1) }];
    random.fill(&mut block);
    let mut payload = block.repeat(size.div_ceil(block.len()));
    payload.truncate(size);
    payload
}

/// Stages parcels and lists them. `finish` may change each event.
///
/// The list gives the order of a key only if its writers lock it, or there is just one.
pub(crate) async fn stage(
    tx: &Transaction<'_>,
    parcels: &[Parcel],
    finish: impl Fn(&Parcel, Event) -> Event,
) -> Result<()> {
    const LIST: &str = "
        insert into parcels (id, topic, key, size, fate)
        select * from unnest($1::uuid[], $2::text[], $3::text[], $4::bigint[], $5::text[])";
    let events = parcels.iter().map(|parcel| finish(parcel, parcel.event()));
    Outbox::new().stage_all(tx, events).await?;

    let ids: Vec<_> = parcels.iter().map(|parcel| parcel.id).collect();
    let topics: Vec<_> = parcels.iter().map(|parcel| &parcel.topic).collect();
    let keys: Vec<_> = parcels.iter().map(|parcel| &parcel.key).collect();
    let sizes: Vec<_> = parcels.iter().map(|parcel| parcel.size as i64).collect();
    let fates: Vec<_> = parcels.iter().map(|p| format!("{:?}", p.fate)).collect();
    tx.execute(LIST, &[&ids, &topics, &keys, &sizes, &fates])
        .await?;
    Ok(())
}
