//! An operator's statements: list, retry and discard the messages that failed.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use oncebox_core::{Params, Row, time::millis};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    row::record_from,
    stored::{FAILED_AT, IS_FAILED, List, SHARED},
};
use crate::{
    error::Error,
    message::Message,
    store::{
        config::{DEFAULT_RETENTION, check_name},
        history::{Entry, Reason},
        runner::Runner,
    },
};

/// The rows that parameters 1 to 4 select.
const SELECTED: &str = "consumer = $1 and (cardinality($2) = 0 or seq = any($2))
    and ($3 is null or topic = $3) and ($4 is null or key = $4)";

/// A message that is set aside until an operator retries or discards it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SetAside {
    /// Names it in a [`Selection`] and to `oncebox failed`. It is not the message's own id.
    pub id: i64,
    /// The name of the consumer that set it aside.
    pub consumer: String,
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
    /// When it last failed, or was discarded.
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
        let (consumer, stored): (String, Vec<u8>) = (row.named("consumer")?, row.named("id")?);
        let mut message = Message::of(Arc::new(record_from(row)?));
        let seen: Option<Vec<u8>> = row.named("handler_id")?;
        message.id = seen.unwrap_or_else(|| stored.clone()).into();
        message.consumer = Some(consumer.as_str().into());
        message.windowed = row.named("windowed")?;
        let idempotency_key: Option<Uuid> = row.named("idempotency_key")?;
        if idempotency_key.is_some_and(|key| key != message.idempotency_key()) {
            message.qualified = Some(stored);
        }
        Ok(Self {
            id: row.named("seq")?,
            consumer,
            message,
            idempotency_key,
            in_doubt: row.named("in_doubt")?,
            attempts: row.named::<i32>("attempts")?.unsigned_abs(),
            error: row.named("error")?,
            since: row.named("at")?,
            holds_key: row.named("holds")?,
            waiting: row.named::<i64>("waiting")?.unsigned_abs(),
            discarded: row.named("reason")?,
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
}

impl Selection {
    /// Every failed message of the consumer.
    pub fn all() -> Self {
        Self {
            ids: Vec::new(),
            topic: None,
            key: None,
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

    /// As the history shows it.
    pub(crate) fn to_json(&self) -> Value {
        let ids: Vec<_> = self.ids.iter().flatten().collect();
        json!({
            "ids": (!self.ids.is_empty()).then_some(ids),
            "topic": self.topic,
            "key": self.key.as_deref().map(String::from_utf8_lossy),
        })
    }
}

/// The first `limit` selected messages of `list`. Without contents, they have no payloads or headers.
pub async fn list<R: Runner>(
    runner: &R,
    (consumer, list): (&str, List),
    selection: &Selection,
    limit: u32,
    with_contents: bool,
) -> Result<Vec<SetAside>, R::Error> {
    check_name(consumer)?;
    let sql = format!(
        "select {SHARED}, case when $6 then payload end as payload, case when $6 then headers else '' end as headers,
            in_doubt, coalesce(error, '') as error, at, holds, reason, null::boolean as new_event_ids,
            (select count(*) filter (where later.seq > listed.seq) from {{schema}}.inbox_set_aside as later
             where later.consumer = $1 and later.lane = listed.lane and later.holds and listed.holds) as waiting
        from ({}) as listed where {SELECTED} order by {} limit $5",
        list.query(),
        list.order()
    );
    let Selection { ids, topic, key } = selection;
    let params: Params = &[
        &consumer,
        ids,
        topic,
        key,
        &i64::from(limit),
        &with_contents,
    ];
    let rows = runner.rows(&sql, params).await?;
    rows.iter()
        .map(|row| Ok(SetAside::from_row(row)?))
        .collect()
}

/// What an operator decides about a failure.
#[derive(Clone, Copy, Debug)]
pub enum Decision<'a> {
    Retry,
    Discard(Reason<'a>),
}

impl<'a> Decision<'a> {
    /// As the history records it.
    pub(crate) fn entry(self, selection: Value) -> Entry<'a> {
        match self {
            Self::Retry => Entry::new("failed retry", selection),
            Self::Discard(reason) => Entry::new("failed discard", selection).because(reason),
        }
    }
}

/// Retries or discards the selected messages in one transaction, and returns how many.
///
/// A retried message holds its key again, so that retries of one key run in their first order. A
/// discarded message's id is kept for another `retention`, or for as long as it had left when it was
/// set aside, if that is longer. With `times`, one for each id, it leaves those that have failed anew.
pub async fn decide<R: Runner>(
    runner: &R,
    consumer: &str,
    (Selection { ids, topic, key }, times): (&Selection, Option<&[SystemTime]>),
    decision: Decision<'_>,
    retention: Option<Duration>,
) -> Result<u64, R::Error> {
    let chosen = format!(
        "{SELECTED} and {IS_FAILED} and ($5 is null or (seq, {FAILED_AT}) in (select * from unnest($2, $5)))"
    );
    let count: i64 = match decision {
        Decision::Retry => {
            let sql = format!(
                "with changed as (
                    update {{schema}}.inbox_set_aside set state = 'waiting', holds = true
                    where {chosen} returning 1)
                select count(*), {{schema}}.inbox_enter(null, null) from changed"
            );
            runner
                .value(&sql, &[&consumer, ids, topic, key, &times])
                .await?
        }
        Decision::Discard(reason) => {
            let sql = format!(
                "with removed as (
                    delete from {{schema}}.inbox_set_aside where {chosen} returning *
                ), copied as (
                    insert into {{schema}}.inbox_discarded ({SHARED}, payload, headers, error, in_doubt, reason, discarded_by)
                    select {SHARED}, payload, headers, error, state = 'in_doubt', $6, concat_ws(', as ', $8, session_user) from removed
                ), renewed as (
                    select messages, {{schema}}.inbox_renew($1, id, since, $7)
                    from (select id, count(*), max(set_aside_at) from removed group by id order by id)
                        as each_once (id, messages, since)
                )
                select coalesce(sum(messages), 0)::bigint, {{schema}}.inbox_enter(null, null) from renewed"
            );
            let retention_ms = millis(retention.unwrap_or(DEFAULT_RETENTION));
            let params: Params = &[
                &consumer,
                ids,
                topic,
                key,
                &times,
                &reason.text(),
                &retention_ms,
                &runner.author().actor,
            ];
            runner.value(&sql, params).await?
        }
    };
    Ok(count.unsigned_abs())
}
