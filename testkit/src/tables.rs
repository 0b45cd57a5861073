//! What the kit does in Postgres in the relay's place, and what it reads there.

use std::time::{Duration, SystemTime};

use deadpool_postgres::Object;
use oncebox_core::{Connection, Params, Row, Schema, headers};
use oncebox_inbox::{
    Message, Selection, SetAside,
    store::{
        Runner,
        set_aside::{
            failed,
            stored::{self, List},
        },
    },
};
use uuid::Uuid;

use crate::{
    error::{Error, Result},
    report::WaitingTimer,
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

pub(crate) struct Tables {
    pub(crate) client: Object,
    pub(crate) schema: Schema,
}

impl Tables {
    /// Fires the timers that are due, and takes all events out of the outbox, as Kafka would get them.
    pub(crate) async fn publish(&self) -> Result<Vec<Message>> {
        self.query(FIRE).await?;
        self.query(TAKE).await?.iter().map(message).collect()
    }

    /// Makes all the time up to now count as having passed.
    pub(crate) async fn vouch_for_clock(&self) -> Result<()> {
        self.query(LOOK_AT_CLOCK).await?;
        self.query(FORGET_STEPS).await.map(drop)
    }

    /// The first `limit`, in the order in which they fire.
    pub(crate) async fn timers(&self, limit: u32) -> Result<Vec<WaitingTimer>> {
        let timer = |row: &Row| {
            Ok(WaitingTimer {
                message: message(row)?,
                name: row.get(6)?,
                due_in: Duration::try_from_secs_f64(row.get(7)?).unwrap_or_default(),
            })
        };
        self.query(&format!("{TIMERS} limit {limit}"))
            .await?
            .iter()
            .map(timer)
            .collect()
    }

    pub(crate) async fn set_aside(&self) -> Result<Vec<SetAside>> {
        let (mut all, every) = (Vec::new(), Selection::all());
        for consumer in stored::consumers(self, List::Failed).await? {
            all.extend(
                failed::list(self, (&consumer, List::Failed), &every, u32::MAX, true).await?,
            );
        }
        all.sort_by_key(|one| one.id);
        Ok(all)
    }

    async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        self.rows(sql, &[]).await
    }
}

impl Runner for Tables {
    type Error = Error;

    async fn rows(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        Ok(Connection::Tokio(&self.client)
            .query(&self.schema, sql, params)
            .await?)
    }
}

fn message(row: &Row) -> Result<Message> {
    let (topic, stored): (&str, Option<&[u8]>) = (row.get(0)?, row.get(3)?);
    let stored = stored.unwrap_or_default();
    let mut message = match row.get::<Option<&[u8]>>(2)? {
        Some(payload) => Message::new(topic, payload),
        None => Message::tombstone(topic),
    };
    if let Some(key) = row.get::<Option<&[u8]>>(1)? {
        message = message.with_key(key);
    }
    // As the relay does: a copy brings its own id.
    let has_id = headers::find(stored, headers::ID).is_some();
    if let Some(id) = row.get::<Option<Uuid>>(5)?.filter(|_| !has_id) {
        message = message.with_header(headers::ID, id.to_string());
    }
    Ok(message
        .with_stored_headers(stored)
        .with_timestamp(row.get::<SystemTime>(4)?))
}
