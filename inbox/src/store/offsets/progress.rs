//! Reading and advancing the stored offsets, and what they tell about pruning.

use std::{collections::HashMap, sync::Arc, time::Instant};

use oncebox_core::Params;
use uuid::Uuid;

use crate::{
    error::Error,
    record::PartitionId,
    store::handle::{SessionStore, Store},
    time::millis,
    transaction::Tx,
};

const READ: &str = "
    select topic, partition, next_offset, topic_id, first_partitions from {schema}.inbox_offsets_of($1)";

/// Skips a row that is behind what this session stored before, or that is about another topic by now.
/// Only a truncation takes a session's own offset back.
const ADVANCE: &str = "select 1 from {schema}.inbox_advance($1, $2, $3, $4, $5, $6, $7, $8, $9)";

/// Ids expire by the clock of the partition that is furthest behind. Whatever the group may still
/// deliver was written after that time, so its earlier copies are still within their retention.
const HORIZON: &str = "
    select (date_part('epoch', least(now(), min(caught_up_at))) * 1000)::bigint,
           (array_agg(topic order by caught_up_at) filter (where caught_up_at < now() - interval '1 hour'))[1]
    from {schema}.inbox_offsets_of($1) where not forgotten";

const BEGIN_PRUNING: &str = "select from {schema}.inbox_begin_pruning($1, $2)";

const FORGET_TOPIC: &str = "
    with changed as (update {schema}.inbox_offsets set forgotten = true where consumer = $1 and topic = $2 returning 1)
    select count(*) > 0, {schema}.inbox_enter(null, null) from changed";

const REMEMBER_TOPICS: &str = "
    update {schema}.inbox_offsets set forgotten = false
    where consumer = $1 and topic = any($2) and forgotten";

/// A place in a partition, as Postgres holds it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredOffset {
    pub(crate) next_offset: i64,
    /// Nil if the brokers give topics no id.
    pub(crate) topic_id: Uuid,
    /// The topic's partitions from this number on are younger than the consumer's first start.
    pub(crate) first_partitions: Option<i32>,
}

/// A partition's progress since its offset was last stored.
#[derive(Clone)]
pub(crate) struct Advance {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
    pub(crate) topic_id: Uuid,
    pub(crate) stored_before: i64,
    pub(crate) next_offset: i64,
    pub(crate) caught_up_at: Option<Instant>,
}

/// Up to when ids may be pruned.
pub(crate) struct Horizon {
    pub(crate) until_ms: Option<i64>,
    /// A topic that keeps that time over an hour back.
    pub(crate) held_back_by: Option<String>,
}

pub(crate) async fn read(store: &Store) -> Result<HashMap<PartitionId, StoredOffset>, Error> {
    let mut offsets = HashMap::new();
    for row in store.statement(READ, &[&store.consumer()]).await? {
        let offset = StoredOffset {
            next_offset: row.get(2)?,
            topic_id: row.get::<Option<Uuid>>(3)?.unwrap_or_default(),
            first_partitions: row.get(4)?,
        };
        offsets.insert((row.get(0)?, row.get(1)?), offset);
    }
    Ok(offsets)
}

/// Returns whether every row was still as this session had left it. `leaving` marks an orderly hand-over.
pub(crate) async fn advance(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    advances: &[&Advance],
    leaving: bool,
) -> Result<bool, Error> {
    let topics: Vec<_> = advances.iter().map(|advance| &*advance.topic).collect();
    let numbers: Vec<_> = advances.iter().map(|a| Some(a.partition)).collect();
    let topic_ids: Vec<_> = advances.iter().map(|advance| advance.topic_id).collect();
    let column =
        |read: fn(&Advance) -> Option<i64>| advances.iter().map(|a| read(a)).collect::<Vec<_>>();
    let next = column(|advance| Some(advance.next_offset));
    let before = column(|advance| Some(advance.stored_before));
    // Measured after `now()` was fixed, so the error is on the early side.
    let ages = column(|advance| Some(millis(advance.caught_up_at?.elapsed())));
    let params: Params = &[
        &store.consumer(),
        &topics,
        &numbers,
        &topic_ids,
        &next,
        &before,
        &ages,
        &leaving,
        &store.server(),
    ];
    Ok(store.query(tx, ADVANCE, params).await?.len() >= advances.len())
}

pub(crate) async fn horizon(store: &Store, clock_went_back: bool) -> Result<Horizon, Error> {
    let params: Params = &[&store.consumer(), &clock_went_back];
    store.statement(BEGIN_PRUNING, params).await?;
    let row = store
        .statement(HORIZON, &[&store.consumer()])
        .await?
        .remove(0);
    Ok(Horizon {
        until_ms: row.get(0)?,
        held_back_by: row.get(1)?,
    })
}

/// Returns whether the consumer ever read `topic`.
pub(crate) async fn forget_topic(store: &Store, topic: &str) -> Result<bool, Error> {
    let params: Params = &[&store.consumer(), &topic];
    Ok(store
        .statement(FORGET_TOPIC, params)
        .await?
        .remove(0)
        .get(0)?)
}

/// Takes back an operator's word that one of these topics is no longer read.
pub(crate) async fn remember_topics(store: &Store, topics: &[String]) -> Result<(), Error> {
    let topics: Vec<_> = topics.iter().map(String::as_str).collect();
    let params: Params = &[&store.consumer(), &topics];
    store.statement(REMEMBER_TOPICS, params).await.map(drop)
}
