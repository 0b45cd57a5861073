//! What the kit does in Postgres in the relay's place, and what it reads there.

use std::time::{Duration, SystemTime};

use oncebox_core::{Schema, headers};
use oncebox_inbox::Message;
use tokio_postgres::{Client, Row};
use uuid::Uuid;

use crate::{
    error::Result,
    report::{Stuck, WaitingTimer},
};

const FIRE: &str = "
    select {schema}.outbox_fire_timers_now(array_agg(due_at), array_agg(seq))
    from {schema}.outbox_timer where due_at <= clock_timestamp() having count(*) > 0";
/// A pruner would take the test's leap for a step of the clock.
const LOOK_AT_CLOCK: &str =
    "select from {schema}.clock_compare((date_part('epoch', now()) * 1000)::bigint, null, null)";
const FORGET_STEPS: &str = "delete from {schema}.clock_skip";
const TAKE: &str = "
    with taken as (delete from {schema}.outbox returning *)
    select topic, key, payload, headers, coalesce(record_time, staged_at), id from taken order by seq";
const TIMERS: &str = "
    select topic, key, payload, headers, due_at, id, name, date_part('epoch', due_at - clock_timestamp())
    from {schema}.outbox_timer order by due_at, seq";
const SET_ASIDE: &str = "
    select topic, key, payload, headers, to_timestamp(coalesce(message_time, 0) / 1000.0), null::uuid, consumer, error
    from {schema}.inbox_set_aside where state <> 'waiting' and busy_until < now() order by seq";

#[derive(Clone, Copy)]
pub(crate) struct Tables<'a> {
    pub(crate) client: &'a Client,
    pub(crate) schema: &'a Schema,
}

impl Tables<'_> {
    /// Fires the timers that are due, and takes all events out of the outbox, as Kafka would get them.
    pub(crate) async fn publish(self) -> Result<Vec<Message>> {
        self.query(FIRE).await?;
        self.query(TAKE).await?.iter().map(message).collect()
    }

    /// Makes all the time up to now count as having passed.
    pub(crate) async fn vouch_for_clock(self) -> Result<()> {
        self.query(LOOK_AT_CLOCK).await?;
        self.query(FORGET_STEPS).await.map(drop)
    }

    /// The first `limit`, in the order in which they fire.
    pub(crate) async fn timers(self, limit: u32) -> Result<Vec<WaitingTimer>> {
        let timer = |row: &Row| {
            Ok(WaitingTimer {
                message: message(row)?,
                name: row.try_get(6)?,
                due_in: Duration::try_from_secs_f64(row.try_get(7)?).unwrap_or_default(),
            })
        };
        self.query(&format!("{TIMERS} limit {limit}"))
            .await?
            .iter()
            .map(timer)
            .collect()
    }

    pub(crate) async fn set_aside(self) -> Result<Vec<Stuck>> {
        let stuck = |row: &Row| {
            Ok(Stuck {
                message: message(row)?,
                consumer: row.try_get(6)?,
                error: row.try_get::<_, Option<_>>(7)?.unwrap_or_default(),
            })
        };
        self.query(SET_ASIDE).await?.iter().map(stuck).collect()
    }

    async fn query(self, sql: &str) -> Result<Vec<Row>> {
        Ok(self
            .client
            .query_typed(&self.schema.render(sql), &[])
            .await?)
    }
}

fn message(row: &Row) -> Result<Message> {
    let (topic, stored): (&str, Option<&[u8]>) = (row.try_get(0)?, row.try_get(3)?);
    let stored = stored.unwrap_or_default();
    let mut message = match row.try_get::<_, Option<&[u8]>>(2)? {
        Some(payload) => Message::new(topic, payload),
        None => Message::tombstone(topic),
    };
    message = row
        .try_get::<_, Option<&[u8]>>(1)?
        .into_iter()
        .fold(message, Message::with_key);
    // As the relay does: a copy brings its own id.
    let has_id = headers::decode(stored)
        .flatten()
        .any(|(name, _)| name == headers::ID.as_bytes());
    if let Some(id) = row.try_get::<_, Option<Uuid>>(5)?.filter(|_| !has_id) {
        message = message.with_header(headers::ID, id.to_string());
    }
    Ok(message
        .with_stored_headers(stored)
        .with_timestamp(row.try_get::<_, SystemTime>(4)?))
}
