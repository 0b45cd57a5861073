//! Lists, retries and discards what the relay holds.

use oncebox_driver::headers;
use serde::Serialize;
use tokio_postgres::{Row, types::Type};
use uuid::Uuid;

use super::{
    event::{EventDetails, EventState, FailedEvent},
    filter::FailedFilter,
};
use crate::{
    database::Param,
    error::{Error, Result},
    listing::{Contents, Page},
    pool::Pool,
    selection::{Selection, check_reason},
};

const LIST_HELD: &str = "select * from (
        select 'held_topic' as state, null::uuid, topic, null::bytea, held_at, error, null, 0 as seq
        from {schema}.outbox_held_topic
        union all
        select 'held', id, topic, key, held_at, error, null, seq from {schema}.outbox_held_event
    ) held where $1 is null or topic = $1 order by seq, topic limit $2";
const LIST_DISCARDED: &str = "select 'discarded', id, topic, key, discarded_at, error, reason
    from {schema}.outbox_discarded where $1 is null or topic = $1 order by number desc limit $2";
const SHOW: &str = "
    select 'held', h.id, h.topic, h.key, held_at, error, null, staged_at, partition, headers, payload
    from {schema}.outbox_held_event h join {schema}.outbox using (seq) where h.id = $1
    union all
    select 'discarded', id, topic, key, discarded_at, error, reason || ' (' || discarded_by || ')',
        staged_at, partition, headers, payload
    from {schema}.outbox_discarded where id = $1";
const NOT_HELD: &str =
    "select id from unnest($1) id except select id from {schema}.outbox_held_event";
const END_HOLDS: &str = "select * from {schema}.outbox_end_holds($1, $2, $3)";

/// The outbox's failures. [`Admin::failed_events`](crate::Admin::failed_events) makes it.
#[derive(Clone, Copy)]
pub struct FailedEvents<'a> {
    pub(crate) pool: &'a Pool,
}

/// The holds that a retry or a discard ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EndedHolds {
    /// How many events were retried or discarded.
    pub events: u64,
    /// How many whole topics are no longer held.
    pub topics: u64,
}

impl FailedEvents<'_> {
    /// Held topics and then held events, oldest first; or discarded events.
    pub async fn list(self, filter: FailedFilter) -> Result<Page<FailedEvent>> {
        let sql = if filter.discarded {
            LIST_DISCARDED
        } else {
            LIST_HELD
        };
        let limit = i64::from(filter.limit) + 1;
        let params: &[Param<'_>] = &[(&filter.topic, Type::TEXT), (&limit, Type::INT8)];
        let rows = self.pool.get().await?.query(sql, params).await?;
        let events = rows.iter().map(summary).collect::<Result<_>>()?;
        Ok(Page::new(events, filter.limit))
    }

    /// One held or discarded event, with its headers and payload.
    pub async fn show(self, id: Uuid) -> Result<EventDetails> {
        let database = self.pool.get().await?;
        let rows = database.query(SHOW, &[(&id, Type::UUID)]).await?;
        let row = rows.first().ok_or_else(|| self.unknown(id))?;
        let headers = headers::decode(row.try_get::<_, Option<&[u8]>>(9)?.unwrap_or_default());
        Ok(EventDetails {
            summary: summary(row)?,
            staged_at: row.try_get(7)?,
            partition: row.try_get(8)?,
            contents: Contents::new(headers.flatten(), row.try_get(10)?),
        })
    }

    /// Has the relay try again. The rest of each key follows in order.
    pub async fn retry(self, selection: Selection<Uuid>) -> Result<EndedHolds> {
        self.end_holds(&selection, None).await
    }

    /// Gives events up, and lets the rest of each key go on. Copies are kept.
    pub async fn discard(self, selection: Selection<Uuid>, reason: &str) -> Result<EndedHolds> {
        self.end_holds(&selection, Some(check_reason(reason)?))
            .await
    }

    /// Retries, or with a `reason` discards.
    async fn end_holds(
        self,
        selection: &Selection<Uuid>,
        reason: Option<&str>,
    ) -> Result<EndedHolds> {
        let (ids, topic) = selection.parts()?;
        let database = self.pool.get().await?;
        let not_held = database
            .query(NOT_HELD, &[(&ids, Type::UUID_ARRAY)])
            .await?;
        if let Some(row) = not_held.first() {
            return Err(self.unknown(row.try_get(0)?));
        }
        let params: &[Param<'_>] = &[
            (&ids, Type::UUID_ARRAY),
            (&topic, Type::TEXT),
            (&reason, Type::TEXT),
        ];
        let (mut events, mut topics, mut unfinished) = (0i64, 0i64, true);
        while unfinished {
            let row = database.query_one(END_HOLDS, params).await?;
            events += row.try_get::<_, i64>(0)?;
            (topics, unfinished) = (row.try_get(1)?, row.try_get(2)?);
        }
        if let (0, Some(topic)) = (events + topics, topic) {
            return Err(Error::not_found(format!(
                "nothing is held on topic {topic:?}: see `{}`",
                self.list_command()
            )));
        }
        Ok(EndedHolds {
            events: events as u64,
            topics: topics as u64,
        })
    }

    fn unknown(self, id: Uuid) -> Error {
        let command = self.list_command();
        Error::not_found(format!("no held event has the id {id}: see `{command}`"))
    }

    fn list_command(self) -> String {
        self.pool.schema().command("failed list")
    }
}

/// Reads the columns that every listing starts with.
fn summary(row: &Row) -> Result<FailedEvent> {
    Ok(FailedEvent {
        state: match row.try_get(0)? {
            "held" => EventState::Held,
            "held_topic" => EventState::HeldTopic,
            _ => EventState::Discarded,
        },
        id: row.try_get(1)?,
        topic: row.try_get(2)?,
        key: row.try_get(3)?,
        since: row.try_get(4)?,
        error: row.try_get(5)?,
        reason: row.try_get(6)?,
    })
}
