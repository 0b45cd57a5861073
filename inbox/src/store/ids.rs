//! The table `inbox`: the ids that are claimed, and the results that are stored with them.

use std::{borrow::Cow, sync::LazyLock, time::Duration};

use oncebox_core::{Connection, Limits, Params, time::millis};

use super::{
    config::InboxConfig,
    handle::{SessionStore, Store},
    runner::Runner,
};
use crate::{
    error::{Error, ErrorKind},
    id::MessageId,
    message::Message,
    transaction::Tx,
};

const CLAIM: &str = "
    insert into {schema}.inbox (consumer, id, expires_at)
    values ($1, $2, {schema}.clock_now() + $3 * interval '1 ms')
    on conflict do nothing
    returning case when $4 then {schema}.inbox_salt($1) else '' end, {schema}.inbox_enter(null, null)";

/// The limits are in an argument, since that is computed before the call.
static ACCEPT: LazyLock<String> = LazyLock::new(|| {
    format!(
        "select {{schema}}.inbox_accept(
            $1, $2, $3, $4, $5, $6, $7, case when {} then $8 end, $9, case when cardinality($10) > 0 then $10 end)",
        Limits::expression(11)
    )
});

/// The row is this transaction's own claim. A conflict finds it without a plan that could go wrong.
const STORE_RESPONSE: &str = "
    insert into {schema}.inbox (consumer, id, expires_at) values ($1, $2, now())
    on conflict (consumer, id) do update set request_hash = $3, response = $4";

const READ_RESPONSE: &str = "
    select request_hash is not distinct from $3, response from {schema}.inbox_response($1, $2)
    where (select {schema}.require_all_rows('{schema}.inbox'))";

/// What a consumer's claim found. `repr(i32)` lets `collect` reuse the memory of Postgres's answer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub(crate) enum Verdict {
    New,
    /// New, but an earlier message of its key is set aside.
    Held,
    Duplicate,
    /// Too old for its window to tell, and so taken for a duplicate.
    BelowFloor,
    /// A duplicate by its id, although its key is not the first copy's.
    OtherKey,
}

pub(crate) enum StoredResponse {
    Found(Vec<u8>),
    ForAnotherRequest,
    /// It has expired, or its transaction has not committed.
    Missing,
}

/// `None` if `id` is known. Otherwise the salt for derived ids, which is empty unless it is wanted.
pub(crate) async fn claim(
    config: &InboxConfig,
    connection: Connection<'_>,
    id: &MessageId,
    wants_salt: bool,
) -> Result<Option<Vec<u8>>, Error> {
    config.validate()?;
    if id.as_bytes().is_empty() {
        let problem =
            "the message id is empty, which would make all such messages duplicates of the first";
        return Err(Error::new(ErrorKind::Invalid, problem));
    }
    let id = id.stored();
    let params: Params = &[&&*config.name, &id, &config.retention_ms(), &wants_salt];
    let rows = config.query(connection, CLAIM, params).await?;
    Ok(rows.first().map(|row| row.get(0)).transpose()?)
}

/// Takes an advisory lock until the transaction ends, unless another has it.
pub(crate) async fn try_lock(
    config: &InboxConfig,
    connection: Connection<'_>,
    lock: i64,
) -> Result<bool, Error> {
    let sql = "select where pg_try_advisory_xact_lock($1)";
    Ok(!config.query(connection, sql, &[&lock]).await?.is_empty())
}

/// Claims a consumer's messages, and returns the verdict on each.
pub(crate) async fn accept(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    messages: &[Message],
    window: Option<Duration>,
    limits: Limits,
) -> Result<Vec<Verdict>, Error> {
    let ids: Vec<_> = messages.iter().map(Message::stored_id).collect();
    let lanes: Vec<_> = messages
        .iter()
        .map(|m| m.key().map(|_| m.record.lane()))
        .collect();
    let times: Vec<_> = messages.iter().map(|message| message.record.time).collect();
    let key_hashes: Vec<_> = messages.iter().map(Message::key_hash).collect();
    let [tag, lock_wait] = limits.params();
    let params: Params = &[
        &store.consumer(),
        &ids,
        &lanes,
        &times,
        &window.map(millis),
        &store.config.retention_ms(),
        &store.server(),
        &store.handler_timeout_ms(),
        &key_hashes,
        &bare_ids(messages),
        &tag,
        &lock_wait,
    ];
    let connection = tx.claiming_connection();
    let row = store.query_on(connection, &ACCEPT, params).await?.remove(0);
    let verdicts = row.get::<Vec<i32>>(0)?.into_iter().map(|code| match code {
        0 => Verdict::Duplicate,
        1 => Verdict::New,
        2 => Verdict::Held,
        3 => Verdict::OtherKey,
        _ => Verdict::BelowFloor,
    });
    Ok(verdicts.collect())
}

/// For `inbox_known_as`: the bare form of each id that is qualified. Empty if none is.
pub(super) fn bare_ids(messages: &[Message]) -> Vec<Option<Cow<'_, [u8]>>> {
    let is_qualified =
        |message: &Message| message.qualified.is_some() && message.by_content().is_none();
    let all = messages.iter();
    match all.clone().any(is_qualified) {
        true => all
            .map(|m| is_qualified(m).then(|| m.id.stored()))
            .collect(),
        false => Vec::new(),
    }
}

/// Keeps a handler's result with the id that `tx` has claimed.
pub(crate) async fn store_response(
    config: &InboxConfig,
    tx: &mut Tx<'_>,
    id: &MessageId,
    request_hash: &[u8],
    response: &[u8],
) -> Result<(), Error> {
    let id = id.stored();
    let params: Params = &[&&*config.name, &id, &request_hash, &response];
    config
        .query(tx.connection(), STORE_RESPONSE, params)
        .await
        .map(drop)
}

pub(crate) async fn read_response(
    store: &Store,
    id: &MessageId,
    request_hash: &[u8],
) -> Result<StoredResponse, Error> {
    let id = id.stored();
    let params: Params = &[&store.consumer(), &id, &request_hash];
    let rows = store.rows(READ_RESPONSE, params).await?;
    Ok(match rows.first() {
        None => StoredResponse::Missing,
        Some(row) if row.get::<bool>(0)? => StoredResponse::Found(row.get(1)?),
        Some(_) => StoredResponse::ForAnotherRequest,
    })
}
