//! The statements that put events in the outbox table.
//!
//! They insert directly: going through the SQL function costs a writer about a quarter of its rate.

use std::time::UNIX_EPOCH;

use oncebox_core::{Connection, DatabaseError, Params, Schema};

use crate::Event;

/// The usual case, kept short because an unnamed statement is parsed on every call.
const PLAIN: &str =
    "insert into {schema}.outbox (id, topic, key, headers, payload) values ($1, $2, $3, $4, $5)";

/// The filter runs once, before the first row draws its `seq`.
const GENERAL: &str = "\
    insert into {schema}.outbox (id, topic, key, headers, payload, partition, record_time)
    select id, topic, key, headers, payload, partition, to_timestamp(millis / 1000) + millis % 1000 * interval '1 ms'
    from unnest($1, $2, $3, $4, $5, $6, $7) with ordinality
        as event (id, topic, key, headers, payload, partition, millis, position)
    where (select cardinality($8) = 0 or {schema}.lock_keys($8, $9))
    order by position";

/// Inserts `events` under `ids`, in order, with one statement.
pub(crate) async fn insert(
    schema: &Schema,
    mut connection: Connection<'_>,
    ids: &[uuid::Uuid],
    events: &[Event],
) -> Result<(), DatabaseError> {
    if let ([id], [event]) = (ids, events)
        && event.partition.is_none()
        && event.timestamp.is_none()
        && !event.lock_key
    {
        let params: Params = &[
            id,
            &event.topic,
            &event.key.as_deref(),
            &headers(event),
            &event.payload.as_deref(),
        ];
        return connection.query(schema, PLAIN, params).await.map(drop);
    }
    let (locked_topics, locked_keys) = keys_to_lock(events);
    let params: Params = &[
        &ids,
        &column(events, |event| event.topic.as_str()),
        &column(events, |event| event.key.as_deref()),
        &column(events, headers),
        &column(events, |event| event.payload.as_deref()),
        &column(events, |event| event.partition),
        &column(events, millis),
        &locked_topics,
        &locked_keys,
    ];
    connection.query(schema, GENERAL, params).await.map(drop)
}

/// The arguments of the SQL function `lock_keys`.
pub(crate) fn keys_to_lock<'a>(
    events: impl IntoIterator<Item = &'a Event>,
) -> (Vec<&'a str>, Vec<Option<&'a [u8]>>) {
    let locking = events.into_iter().filter(|event| event.lock_key);
    locking
        .map(|event| (event.topic.as_str(), event.key.as_deref()))
        .unzip()
}

pub(crate) fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

pub(crate) fn headers(event: &Event) -> Option<&[u8]> {
    Some(&event.headers[..]).filter(|headers| !headers.is_empty())
}

fn millis(event: &Event) -> Option<i64> {
    let since_epoch = event.timestamp?.duration_since(UNIX_EPOCH).ok()?;
    since_epoch.as_millis().try_into().ok()
}
