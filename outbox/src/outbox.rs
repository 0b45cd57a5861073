//! Staging.

use std::time::SystemTime;

use oncebox_core::{Params, Schema, Transaction, lineage::Lineage, time::millis_of};
use uuid::Uuid;

use crate::{Error, Event};

/// Just under what a broker accepts by default, so that Kafka takes whatever was staged.
const DEFAULT_MAX_EVENT_BYTES: usize = 1_000_000;
/// What the relay can carry within its memory bound. The SQL function `stage` has the same limit.
const HIGHEST_MAX_EVENT_BYTES: usize = 8 << 20;
/// Well under the 1 GiB at which Postgres drops the connection.
const MAX_CALL_BYTES: usize = 256 << 20;
/// A generous allowance for an event's other parameters.
const EVENT_OVERHEAD_BYTES: usize = 64;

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

/// Stages events and sets timers in your transactions. Holds no connection, and is cheap to clone.
///
/// Only a transaction will do. A connection or a pool does not compile:
///
/// ```compile_fail,E0277
/// # use oncebox_outbox::{Event, Outbox};
/// # async fn stage(client: tokio_postgres::Client) {
/// Outbox::new().stage(&client, Event::new("t", "v")).await;
/// # }
/// ```
///
/// ```compile_fail,E0277
/// # use oncebox_outbox::{Event, Outbox};
/// # async fn stage(pool: deadpool_postgres::Pool) {
/// Outbox::new().stage(&pool, Event::new("t", "v")).await;
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Outbox {
    pub(crate) schema: Schema,
    pub(crate) max_event_bytes: usize,
}

impl Outbox {
    /// The outbox in the schema `oncebox`.
    pub fn new() -> Self {
        Self {
            schema: Schema::default(),
            max_event_bytes: DEFAULT_MAX_EVENT_BYTES,
        }
    }

    /// Uses the outbox in another schema.
    #[must_use]
    pub fn schema(mut self, schema: Schema) -> Self {
        self.schema = schema;
        self
    }

    /// Sets the limit on an event's key, headers and payload together: 1,000,000 bytes by default.
    /// More than 8 MiB counts as 8 MiB. Raise the topics' `max.message.bytes` to match.
    #[must_use]
    pub fn max_event_bytes(mut self, bytes: usize) -> Self {
        self.max_event_bytes = bytes.min(HIGHEST_MAX_EVENT_BYTES);
        self
    }

    /// Stages one event, in one round trip, and returns its id.
    ///
    /// # Errors
    /// [`Error::kind`] tells whether the transaction can go on.
    pub async fn stage(&self, mut tx: impl Transaction, mut event: Event) -> Result<Uuid, Error> {
        let id = self.complete(&mut tx, &mut event)?;
        self.insert(tx, &[id], &[event]).await?;
        Ok(id)
    }

    /// Stages events in this order, in one round trip, and returns their ids.
    ///
    /// # Errors
    /// If any event is refused, or together they exceed 256 MiB, none is staged.
    pub fn stage_all(
        &self,
        mut tx: impl Transaction,
        events: impl IntoIterator<Item = Event>,
    ) -> impl Future<Output = Result<Vec<Uuid>, Error>> {
        // Collected first, so that the future holds no iterator whose closures the compiler
        // cannot prove `Send`.
        let mut events: Vec<Event> = events.into_iter().collect();
        async move {
            let complete = |event: &mut Event| self.complete(&mut tx, event);
            let ids = events
                .iter_mut()
                .map(complete)
                .collect::<Result<Vec<_>, _>>()?;
            check_call_size(&events, 0)?;
            if !events.is_empty() {
                self.insert(tx, &ids, &events).await?;
            }
            Ok(ids)
        }
    }

    fn complete(&self, tx: &mut impl Transaction, event: &mut Event) -> Result<Uuid, Error> {
        if let Some(lineage) = Lineage::of(&tx.connection()) {
            event.id = lineage.event_id(&event.as_child(&self.schema));
        }
        event.complete(|| Some(SystemTime::now()), self.max_event_bytes)
    }

    /// Inserts `events` under `ids`, in order, with one statement. Going through the SQL function
    /// `stage` instead would cost a writer about a quarter of its rate.
    async fn insert(
        &self,
        mut tx: impl Transaction,
        ids: &[Uuid],
        events: &[Event],
    ) -> Result<(), Error> {
        let inserted = if let ([id], [event]) = (ids, events)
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
            tx.connection().query(&self.schema, PLAIN, params).await
        } else {
            let (locked_topics, locked_keys) = keys_to_lock(events);
            let params: Params = &[
                &ids,
                &column(events, |event| event.topic.as_str()),
                &column(events, |event| event.key.as_deref()),
                &column(events, headers),
                &column(events, |event| event.payload.as_deref()),
                &column(events, |event| event.partition),
                &column(events, |event| event.timestamp.map(millis_of)),
                &locked_topics,
                &locked_keys,
            ];
            tx.connection().query(&self.schema, GENERAL, params).await
        };
        inserted.map_err(|error| Error::database("stage the event", error))?;
        metrics::counter!("oncebox_outbox_staged_total").increment(events.len() as u64);
        Ok(())
    }
}

pub(crate) fn check_call_size<'a>(
    events: impl IntoIterator<Item = &'a Event>,
    other_bytes: usize,
) -> Result<(), Error> {
    let size = |event: &Event| event.size() + event.topic.len() + EVENT_OVERHEAD_BYTES;
    let bytes = events.into_iter().map(size).sum::<usize>() + other_bytes;
    if bytes > MAX_CALL_BYTES {
        return Err(Error::invalid(format!(
            "the events come to {bytes} bytes, and one call takes {MAX_CALL_BYTES}: stage them in several calls"
        )));
    }
    Ok(())
}

impl Default for Outbox {
    fn default() -> Self {
        Self::new()
    }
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
