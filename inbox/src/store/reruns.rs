//! The tables `inbox_rerun*`: which records an operator wants handled again, and how far they are found.

pub mod requests;
pub mod traced;

use std::{ops::Range, sync::Arc, time::Duration};

use oncebox_core::{Param, Params, Row, time::millis};
use uuid::Uuid;

use self::requests::OPEN_SEARCHES;
use super::{
    handle::{SessionStore, Store},
    ids::bare_ids,
    runner::Runner,
};
use crate::{error::Error, message::Message, record::Rerun, transaction::Tx};

const QUEUE: &str = "
    select {schema}.inbox_queue_reruns(
        $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, {schema}.inbox_known_as($21, $12, $22),
        $13, $14, $15, $16, $17, $18, $19, $20)";

const BEGIN: &str = "select timers from {schema}.inbox_begin_rerun($1, $2) order by place";

const RUNNABLE: &str = "select {schema}.inbox_reruns_runnable($1, $2)";

const NOTE_PROBLEM: &str = "
    update {schema}.inbox_rerun_partition set problem = $4
    where (rerun, topic, partition) = ($1, $2, $3) and not done and problem is distinct from $4";

const PRUNE: &str = "select {schema}.inbox_prune_reruns($1)";

/// One partition that a rerun has yet to search to its end.
#[derive(Clone)]
pub(crate) struct Search {
    pub(crate) rerun: Rerun,
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) topic_id: Uuid,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) message_id: Option<Vec<u8>>,
    pub(crate) since_ms: Option<i64>,
    pub(crate) until_ms: Option<i64>,
    /// How far the consumer had finished the partition when it was asked.
    pub(crate) reached: i64,
    /// `None` before the first step.
    pub(crate) remaining: Option<Range<i64>>,
    pub(crate) repeats_effects: bool,
}

/// What one step of a search has found.
pub(crate) struct Found {
    /// The selected records. One without an id has an empty one.
    pub(crate) messages: Vec<Message>,
    pub(crate) searched: Range<i64>,
    /// Where the whole search ends.
    pub(crate) end: i64,
    /// How many offsets before `searched` Kafka has deleted.
    pub(crate) gone: i64,
}

impl Search {
    fn from_row(row: &Row) -> Result<Self, Error> {
        let next: Option<i64> = row.named("next_offset")?;
        let end: Option<i64> = row.named("end_offset")?;
        Ok(Self {
            rerun: Rerun {
                id: row.named("id")?,
                new_ids: row.named("new_ids")?,
                new_event_ids: row.named("new_event_ids")?,
            },
            topic: row.named("topic")?,
            partition: row.named("partition")?,
            topic_id: row.named::<Option<Uuid>>("topic_id")?.unwrap_or_default(),
            key: row.named("key")?,
            message_id: row.named("message_id")?,
            since_ms: row.named("since_ms")?,
            until_ms: row.named("until_ms")?,
            reached: row.named("reached")?,
            remaining: next.zip(end).map(|(next, end)| next..end),
            repeats_effects: row.named("repeats_effects")?,
        })
    }

    fn place(&self) -> [&dyn Param; 3] {
        [&self.rerun.id, &self.topic, &self.partition]
    }
}

/// Those in these partitions, with the oldest request first.
pub(crate) async fn open_searches(
    store: &Store,
    partitions: &[(Arc<str>, i32)],
) -> Result<Vec<Search>, Error> {
    let sql = format!(
        "select id, new_ids, search.topic, partition, topic_id, key, message_id, since_ms, until_ms,
            reached, next_offset, end_offset, repeats_effects, new_event_ids
        from {OPEN_SEARCHES} where consumer = $1 and (search.topic, partition) in (select * from unnest($2, $3))
        order by requested_at, id, search.topic, partition"
    );
    let (topics, numbers): (Vec<&str>, Vec<_>) = partitions.iter().map(|(t, p)| (&**t, *p)).unzip();
    let params: Params = &[&store.consumer(), &topics, &numbers];
    let rows = store.rows(&sql, params).await?;
    rows.iter().map(Search::from_row).collect()
}

/// Records a step, and queues those of its messages that are to run again. It does nothing if the
/// search has moved on since it was read.
pub(crate) async fn queue(
    store: &SessionStore,
    search: &Search,
    found: &Found,
    window: Option<Duration>,
) -> Result<(), Error> {
    let messages = &found.messages;
    let stored = |m| Some(Message::stored_id(m)).filter(|id| !id.is_empty());
    let stored: Vec<_> = messages.iter().map(stored).collect();
    let lanes: Vec<_> = messages.iter().map(|m| m.record.lane()).collect();
    let bytes = |read: fn(&Message) -> Option<&[u8]>| messages.iter().map(read).collect::<Vec<_>>();
    let (ids, headers) = (
        bytes(|message| Some(message.id.as_bytes())),
        bytes(|message| Some(&message.record.headers)),
    );
    let (keys, payloads) = (bytes(Message::key), bytes(Message::payload));
    let idempotency_keys: Vec<_> = messages.iter().map(Message::idempotency_key).collect();
    let offsets: Vec<_> = messages.iter().map(Message::offset).collect();
    let times: Vec<_> = messages.iter().map(|m| m.record.time).collect();
    let step: Params = &[
        &search.remaining.as_ref().map(|offsets| offsets.start),
        &found.searched.start,
        &found.searched.end,
        &found.end,
        &found.gone,
        &window.map(millis),
        &store.config.retention_ms(),
        &store.server(),
        &stored,
        &ids,
        &idempotency_keys,
        &lanes,
        &offsets,
        &times,
        &keys,
        &payloads,
        &headers,
        &store.consumer(),
        &bare_ids(messages),
    ];
    let params = [&search.place()[..], step].concat();
    store.rows(QUEUE, &params).await.map(drop)
}

/// Puts the timers of later messages out of the transaction's reach. Returns what each message has
/// done to timers, where that is known.
pub(crate) async fn begin(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    messages: &[Message],
) -> Result<Vec<Option<Vec<i32>>>, Error> {
    let ids: Vec<_> = messages.iter().map(Message::stored_id).collect();
    let params: Params = &[&store.consumer(), &ids];
    let rows = store.query(tx, BEGIN, params).await?;
    rows.iter().map(|row| Ok(row.get(0)?)).collect()
}

/// How many of a rerun's last `most` queued messages can run without an operator.
pub(crate) async fn runnable(store: &Store, rerun: Uuid, most: usize) -> Result<usize, Error> {
    let params: Params = &[&rerun, &(most as i64)];
    Ok(store.value::<i64>(RUNNABLE, params).await? as usize)
}

pub(crate) async fn note_problem(store: &Store, search: &Search, text: &str) -> Result<(), Error> {
    let params = [&search.place()[..], &[&text as &dyn Param]].concat();
    store.rows(NOTE_PROBLEM, &params).await.map(drop)
}

/// Deletes the claims of the reruns that have ended.
pub(crate) async fn prune(store: &Store) -> Result<(), Error> {
    while store.value(PRUNE, &[&store.consumer()]).await? {}
    Ok(())
}
