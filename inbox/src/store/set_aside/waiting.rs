//! The consumer's statements: it sets messages aside, and runs those that wait.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use oncebox_core::{Limits, Params, time::millis};
use uuid::Uuid;

use super::row::{AsideRow, Change, State, record_from};
use crate::{
    error::Error,
    message::Message,
    record::Record,
    store::{
        handle::{SessionStore, Store},
        runner::Runner,
    },
    transaction::Tx,
};

const INSERT: &str = "
    insert into {schema}.inbox_set_aside
        (consumer, id, lane, holds, state, attempts,
         topic, partition, kafka_offset, message_time, key, payload, headers,
         handler_id, windowed, idempotency_key)
    values ($1, $2, $3, true, 'waiting', 0, $4, $5, $6, $7, $8, $9, $10,
            nullif($11, $2), $12, $13)
    returning seq";

static LOCK_IF_RUNNABLE: LazyLock<String> = LazyLock::new(|| {
    format!(
        "select where case when {} and {{schema}}.inbox_enter($3, $4) then {{schema}}.inbox_lock_runnable($1, $2) end",
        Limits::expression(5)
    )
});

/// The lock on the token is for `AWAIT_ATTEMPT`.
const UPDATE: &str = "
    select {schema}.inbox_enter(null, null), pg_try_advisory_xact_lock_shared($7)
    from {schema}.inbox_change_set_aside($1, $2, $3, $4, $5, $6, $7, $8)";

const AWAIT_ATTEMPT: &str = "select from pg_advisory_xact_lock($1)";

const REMOVE: &str =
    "select {schema}.inbox_remove_set_aside($1, $2, $3), {schema}.inbox_enter(null, null)";

const REIDENTIFY: &str = "select from {schema}.inbox_reidentify($1, $2, $3, $4, $5)";

const RUNNABLE_LANES: &str = "select {schema}.inbox_runnable_lanes($1, $2, $3, $4, $5, $6)";

/// While many changes are being tallied, a removal can come before its addition.
const COUNT: &str = "
    select greatest(waiting, 0), greatest(failed, 0), greatest(in_doubt, 0) from {schema}.inbox_tally_up($1)";

const OLDEST_IN_LANE: &str = "
    select seq, id, state, attempt_token, topic, partition, kafka_offset, message_time, key, payload, headers,
        rerun, new_ids, (select new_event_ids from {schema}.inbox_rerun as request where request.id = rerun),
        (date_part('epoch', nullif(busy_until, '-infinity')) * 1e6)::bigint as busy_until_us, busy_for_ms
    from {schema}.inbox_oldest_in_lane($1, $2, $3, $4, true) order by seq";

/// One of a lane's oldest messages, which needs no operator.
pub(crate) struct Oldest {
    pub(crate) record: Arc<Record>,
    pub(crate) row: AsideRow,
    /// Whether the consumer of an at-most-once attempt has not reported back.
    pub(crate) in_doubt: bool,
    pub(crate) token: Option<i64>,
    pub(crate) busy: Option<Busy>,
}

/// A consumer has asked for time to work on a message outside any transaction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Busy {
    /// Tells one such request from the next.
    until_us: i64,
    pub(crate) length: Duration,
}

/// Stores a claimed message behind the others of its lane.
pub(crate) async fn insert(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    message: &Message,
) -> Result<AsideRow, Error> {
    let record = &*message.record;
    let (id, lane) = (message.stored_id().into_owned(), record.lane());
    // No handler has seen a message without an id.
    let key: Option<Uuid> = message.consumer.as_ref().map(|_| message.idempotency_key());
    let params: Params = &[
        &store.consumer(),
        &id,
        &lane,
        &&*record.topic,
        &record.partition,
        &record.offset,
        &record.time,
        &record.key.as_deref(),
        &record.payload.as_deref(),
        &record.headers,
        &message.id.as_bytes(),
        &message.windowed,
        &key,
    ];
    let seq = store.query(tx, INSERT, params).await?.remove(0).get(0)?;
    Ok(AsideRow { seq, id })
}

/// Whether `row` is still its lane's oldest and waiting, and nobody else is running it.
/// `limits` are those that `tx` still lacks.
pub(crate) async fn lock_if_runnable(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    row: &AsideRow,
    limits: Limits,
) -> Result<bool, Error> {
    let [tag, lock_wait] = limits.params();
    let params: Params = &[
        &store.consumer(),
        &row.seq,
        &store.server(),
        &store.handler_timeout_ms(),
        &tag,
        &lock_wait,
    ];
    Ok(!store.query(tx, &LOCK_IF_RUNNABLE, params).await?.is_empty())
}

/// Records the id under which `row` is claimed, and how the handler sees its message now.
pub(crate) async fn reidentify(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    row: &AsideRow,
    claimed_as: &[u8],
    message: &Message,
) -> Result<(), Error> {
    let params: Params = &[
        &row.seq,
        &claimed_as,
        &message.id.as_bytes(),
        &message.windowed,
        &message.idempotency_key(),
    ];
    store.query(tx, REIDENTIFY, params).await.map(drop)
}

/// Changes a row that `tx` made or locked. Without `tx`, it records how an at-most-once attempt
/// ended, unless the row has moved on since.
pub(crate) async fn change(
    store: &SessionStore,
    tx: Option<&mut Tx<'_>>,
    row: &AsideRow,
    change: Change<'_>,
) -> Result<(), Error> {
    let params: Params = &[
        &row.seq,
        &change.state.name(),
        &change.holds,
        &change.attempts_made,
        &change.busy_for.map(millis),
        &change.error.as_bytes(),
        &change.token,
        &tx.is_some(),
    ];
    store.query_in(tx, UPDATE, params).await.map(drop)
}

/// Waits for the end of the transaction that recorded an at-most-once attempt. Its row is
/// invisible while its commit waits for a standby.
pub(crate) async fn await_attempt(store: &SessionStore, token: Option<i64>) -> Result<(), Error> {
    store.rows(AWAIT_ATTEMPT, &[&token]).await.map(drop)
}

/// Deletes handled messages' rows, in `tx` or else on its own. Returns how many there were.
pub(crate) async fn remove(
    store: &SessionStore,
    tx: Option<&mut Tx<'_>>,
    seqs: &[i64],
) -> Result<usize, Error> {
    let params: Params = &[&store.consumer(), &seqs, &store.config.retention_ms()];
    let rows = store.query_in(tx, REMOVE, params).await?;
    Ok(rows[0].get::<i64>(0)? as usize)
}

pub(crate) async fn runnable_lanes(
    store: &SessionStore,
    partitions: &[(Arc<str>, i32)],
    after: &[u8],
    limit: usize,
    with_busy: bool,
) -> Result<Vec<Vec<u8>>, Error> {
    let (topics, numbers): (Vec<&str>, Vec<_>) = partitions.iter().map(|(t, p)| (&**t, *p)).unzip();
    let params: Params = &[
        &store.consumer(),
        &topics,
        &numbers,
        &(limit as i64),
        &after,
        &with_busy,
    ];
    store.values(RUNNABLE_LANES, params).await
}

/// At least one message if any can run, whatever its size.
pub(crate) async fn oldest_in_lane(
    store: &SessionStore,
    lane: &[u8],
    max_messages: usize,
    max_bytes: usize,
) -> Result<Vec<Oldest>, Error> {
    let bound = |limit: usize| i64::try_from(limit).unwrap_or(i64::MAX);
    let params: Params = &[
        &store.consumer(),
        &lane,
        &bound(max_messages),
        &bound(max_bytes),
    ];
    let mut oldest = Vec::new();
    for row in store.rows(OLDEST_IN_LANE, params).await? {
        let length = row.named::<Option<i64>>("busy_for_ms")?;
        let length = length.map_or(store.timeout(), |ms| {
            Duration::from_millis(ms.unsigned_abs())
        });
        oldest.push(Oldest {
            record: Arc::new(record_from(&row)?),
            row: AsideRow {
                seq: row.named("seq")?,
                id: row.named("id")?,
            },
            in_doubt: row.named::<&str>("state")? == State::InDoubt.name(),
            token: row.named("attempt_token")?,
            busy: row
                .named::<Option<i64>>("busy_until_us")?
                .map(|until_us| Busy { until_us, length }),
        });
    }
    // A rerun's transaction leaves timers alone that a live message must be able to change.
    let rerun_of = |one: &Oldest| one.record.rerun.map(|rerun| rerun.id);
    let alike = oldest
        .iter()
        .take_while(|one| rerun_of(one) == rerun_of(&oldest[0]));
    oldest.truncate(alike.count());
    Ok(oldest)
}

/// How many of the consumer's messages are in each state.
pub(crate) async fn count(store: &Store) -> Result<[(State, i64); 3], Error> {
    let counts = store.row(COUNT, &[&store.consumer()]).await?;
    Ok([
        (State::Waiting, counts.get(0)?),
        (State::Failed, counts.get(1)?),
        (State::InDoubt, counts.get(2)?),
    ])
}
