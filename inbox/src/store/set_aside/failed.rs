//! An operator's statements: list, retry and discard the messages that failed.

use std::{sync::Arc, time::SystemTime};

use oncebox_core::{Params, Row};
use serde_json::{Value, json};
use uuid::Uuid;

use super::row::record_from;
use crate::{error::Error, message::Message, store::handle::Store, time::time_from_millis};

/// The rows that parameters 1 to 4 select; with `failed`, only those that need an operator.
macro_rules! selected {
    () => {
        " consumer = $1 and (cardinality($2) = 0 or seq = any($2))
          and ($3 is null or topic = $3) and ($4 is null or key = $4) "
    };
    (failed) => {
        concat!(
            selected!(),
            "and state <> 'waiting' and busy_until < now() "
        )
    };
}

const LIST: &str = concat!(
    "select topic, partition, kafka_offset, message_time, key,
            case when $6 then payload end, case when $6 then headers else '' end,
            seq, coalesce(handler_id, id), state = 'in_doubt', attempts, coalesce(error, ''),
            (date_part('epoch', set_aside_at) * 1000)::bigint, holds,
            (select count(*) filter (where later.seq > aside.seq) from {schema}.inbox_set_aside as later
             where later.consumer = $1 and later.lane = aside.lane and later.holds and aside.holds),
            null::text, consumer, windowed, idempotency_key, rerun, new_ids, null::boolean, id
     from {schema}.inbox_set_aside as aside where",
    selected!(failed),
    "order by seq limit $5"
);

const LIST_DISCARDED: &str = concat!(
    "select topic, partition, kafka_offset, message_time, key,
            case when $6 then payload end, case when $6 then headers else '' end,
            seq, coalesce(handler_id, id), in_doubt, attempts, coalesce(error, ''),
            (date_part('epoch', discarded_at) * 1000)::bigint, false, 0::bigint,
            reason, consumer, windowed, idempotency_key, rerun, new_ids, null::boolean, id
     from {schema}.inbox_discarded where",
    selected!(),
    "order by discarded_at desc, seq desc limit $5"
);

/// A retried message holds its key again, so that retries of one key run in their first order.
const RETRY: &str = concat!(
    "with changed as (update {schema}.inbox_set_aside set state = 'waiting', holds = true where",
    selected!(failed),
    "returning 1) select count(*), {schema}.inbox_enter(null, null) from changed"
);

/// Retention starts again. An operator's inbox may not know the consumer's, but the claim shows it.
const DISCARD: &str = concat!(
    "with removed as (delete from {schema}.inbox_set_aside where",
    selected!(failed),
    "returning *
     ), copied as (
         insert into {schema}.inbox_discarded (seq, consumer, id, in_doubt, attempts, error, reason,
             topic, partition, kafka_offset, message_time, key, payload, headers,
             handler_id, windowed, idempotency_key, rerun, new_ids)
         select seq, consumer, id, state = 'in_doubt', attempts, error, $5,
             topic, partition, kafka_offset, message_time, key, payload, headers,
             handler_id, windowed, idempotency_key, rerun, new_ids
         from removed
     ), renewed as (
         select messages, {schema}.inbox_renew($1, id, since, $6)
         from (select id, count(*), max(set_aside_at) from removed group by id order by id)
             as each_once (id, messages, since)
     )
     select coalesce(sum(messages), 0)::bigint, {schema}.inbox_enter(null, null) from renewed"
);

/// A message that is set aside until an operator retries or discards it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetAside {
    /// Names it in a [`Selection`] and to `oncebox failed`. It is not the message's own id.
    pub id: i64,
    /// The whole message, as the handler saw it.
    pub message: Message,
    /// The [key](Message::idempotency_key) that the handler had. `None` if the message has no id.
    pub idempotency_key: Option<Uuid>,
    /// Whether an at-most-once effect was begun, and may or may not have happened.
    pub in_doubt: bool,
    /// How often it was tried.
    pub attempts: u32,
    /// Why the last attempt failed.
    pub error: String,
    /// When it was set aside, or discarded.
    pub since: SystemTime,
    /// Whether later messages with its key wait for it.
    pub holds_key: bool,
    /// How many do.
    pub waiting: u64,
    /// The operator's reason, if it is discarded.
    pub discarded: Option<String>,
}

impl SetAside {
    fn from_row(row: &Row) -> Result<Self, Error> {
        let mut message = Message::of(Arc::new(record_from(row, 19)?));
        message.id = row.get::<Vec<u8>>(8)?.into();
        message.consumer = Some(row.get::<String>(16)?.into());
        message.windowed = row.get(17)?;
        let idempotency_key: Option<Uuid> = row.get(18)?;
        if idempotency_key.is_some_and(|key| key != message.idempotency_key()) {
            message.qualified = Some(row.get(22)?);
        }
        Ok(Self {
            idempotency_key,
            id: row.get(7)?,
            message,
            in_doubt: row.get(9)?,
            attempts: row.get::<i32>(10)?.unsigned_abs(),
            error: row.get(11)?,
            since: time_from_millis(row.get(12)?).unwrap_or(SystemTime::UNIX_EPOCH),
            holds_key: row.get(13)?,
            waiting: row.get::<i64>(14)?.unsigned_abs(),
            discarded: row.get(15)?,
        })
    }
}

/// Which failed messages to act on. Each condition narrows it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Selection {
    /// Empty for any.
    ids: Vec<Option<i64>>,
    topic: Option<String>,
    key: Option<Vec<u8>>,
    with_contents: bool,
}

impl Selection {
    /// Every failed message of the consumer.
    pub fn all() -> Self {
        Self {
            ids: Vec::new(),
            topic: None,
            key: None,
            with_contents: true,
        }
    }

    /// The messages with these [ids](SetAside::id).
    pub fn ids(ids: impl IntoIterator<Item = i64>) -> Self {
        // The null matches nothing, so that no ids never means all messages.
        let ids = ids.into_iter().map(Some).chain([None]).collect();
        Self { ids, ..Self::all() }
    }

    /// Only those from `topic`.
    pub fn topic(mut self, topic: &str) -> Self {
        self.topic = Some(topic.to_owned());
        self
    }

    /// Only those with `key`.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// For a list that would only throw the payloads and headers away.
    #[doc(hidden)]
    pub fn without_contents(mut self) -> Self {
        self.with_contents = false;
        self
    }

    /// As the history shows it.
    pub(crate) fn to_json(&self) -> Value {
        let ids: Vec<_> = self.ids.iter().flatten().collect();
        let key = self.key.as_deref().map(String::from_utf8_lossy);
        let mut json = json!({
            "ids": (!self.ids.is_empty()).then_some(ids),
            "topic": self.topic,
            "key": key,
        });
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        json
    }
}

pub(crate) async fn list(
    store: &Store,
    selection: &Selection,
    limit: u32,
) -> Result<Vec<SetAside>, Error> {
    list_with(store, LIST, selection, limit).await
}

pub(crate) async fn list_discarded(
    store: &Store,
    selection: &Selection,
    limit: u32,
) -> Result<Vec<SetAside>, Error> {
    list_with(store, LIST_DISCARDED, selection, limit).await
}

async fn list_with(
    store: &Store,
    sql: &str,
    selection: &Selection,
    limit: u32,
) -> Result<Vec<SetAside>, Error> {
    let more: Params = &[&i64::from(limit), &selection.with_contents];
    let rows = on_selected(store, sql, selection, more).await?;
    rows.iter().map(SetAside::from_row).collect()
}

pub(crate) async fn retry(store: &Store, selection: &Selection) -> Result<u64, Error> {
    let mut rows = on_selected(store, RETRY, selection, &[]).await?;
    Ok(rows.remove(0).get::<i64>(0)?.unsigned_abs())
}

pub(crate) async fn discard(
    store: &Store,
    selection: &Selection,
    reason: &str,
) -> Result<u64, Error> {
    let reason = reason.replace('\0', "");
    let more: Params = &[&reason, &store.config.retention_ms()];
    let mut rows = on_selected(store, DISCARD, selection, more).await?;
    Ok(rows.remove(0).get::<i64>(0)?.unsigned_abs())
}

async fn on_selected(
    store: &Store,
    sql: &str,
    selection: &Selection,
    more: Params<'_>,
) -> Result<Vec<Row>, Error> {
    let selected: Params = &[
        &store.consumer(),
        &selection.ids,
        &selection.topic.as_deref(),
        &selection.key.as_deref(),
    ];
    store
        .statement_within(
            store.config.operator_timeout,
            sql,
            &[&selected[..], more].concat(),
        )
        .await
}
