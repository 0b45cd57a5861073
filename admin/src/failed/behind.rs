//! What waits behind one failure.

use std::time::SystemTime;

use oncebox_core::Row;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    database::Database,
    error::Result,
    text::{as_bytes, as_time},
};

/// The outbox has no index on keys, so this looks at the next 100,000 events only.
const EVENTS: &str = "
    with held as (select seq, topic, key from {schema}.outbox_held_event where id = $1 and key is not null limit 1),
    next as (
        select seq, id, staged_at, topic = (select topic from held) and key = (select key from held) as waits
        from {schema}.outbox where seq > (select seq from held) order by seq limit 100000)
    select count(*) filter (where waits), count(*) < 100000,
        (array_agg(convert_to(id::text, 'UTF8') order by seq) filter (where waits))[:20],
        (array_agg(staged_at order by seq) filter (where waits))[:20]
    from next";
const MESSAGES: &str = "
    select count(*), true, (array_agg(id order by seq))[:20], (array_agg(set_aside_at order by seq))[:20]
    from (
        select seq, coalesce(handler_id, id) as id, set_aside_at from {schema}.inbox_set_aside
        where consumer = $1 and holds and seq > $2
            and lane = (select lane from {schema}.inbox_set_aside where consumer = $1 and seq = $2 and holds)
    ) as later";

/// The later events or messages of a failure's key. They go on once it is retried or discarded.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Behind {
    /// How many were found.
    pub count: u64,
    /// False if the outbox is too long to search it all, so that there may be more.
    pub complete: bool,
    /// The first twenty.
    pub first: Vec<Waiting>,
}

/// An event or a message that waits for an earlier one.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Waiting {
    /// Its own id, by which it can be traced.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub id: Option<Vec<u8>>,
    /// When it was staged, or set aside.
    #[serde(serialize_with = "as_time")]
    #[cfg_attr(feature = "console", schema(value_type = String, format = DateTime))]
    pub since: SystemTime,
}

impl Behind {
    pub(super) async fn event(database: &Database, id: Uuid) -> Result<Self> {
        Self::from_row(&database.query_one(EVENTS, &[&id]).await?)
    }

    pub(super) async fn message(database: &Database, consumer: &str, id: i64) -> Result<Self> {
        let row = database.query_one(MESSAGES, &[&consumer, &id]).await?;
        Self::from_row(&row)
    }

    fn from_row(row: &Row) -> Result<Self> {
        let ids = row.get::<Option<Vec<_>>>(2)?.unwrap_or_default();
        let times = row.get::<Option<Vec<_>>>(3)?.unwrap_or_default();
        let first = ids.into_iter().zip(times);
        Ok(Self {
            count: row.get::<i64>(0)?.unsigned_abs(),
            complete: row.get(1)?,
            first: first.map(|(id, since)| Waiting { id, since }).collect(),
        })
    }
}
