//! Reading and advancing the stored offsets.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Instant, SystemTime},
};

use oncebox_core::{Params, Row, time::millis};
use uuid::Uuid;

use super::landmarks::Landmarks;
use crate::{
    error::{Error, ErrorKind},
    record::PartitionId,
    store::{
        gaps::{self, Gap},
        handle::{SessionStore, Store},
        runner::Runner,
    },
    transaction::Tx,
};

const READ: &str = "
    select topic, partition, next_offset, topic_id, first_partitions, landmarks::text
    from {schema}.inbox_offsets_of($1)";

/// Skips a row that is behind what this session stored before, or that is about another topic by now.
/// Only a truncation takes a session's own offset back.
const ADVANCE: &str =
    "select 1 from {schema}.inbox_advance($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";

const EXTENTS: &str = "
    select topic, partition, topic_id, coalesce(first_offset, next_offset) as first_read, next_offset, clock_timestamp()
    from {schema}.inbox_offsets where consumer = $1 order by 1, 2";

/// Each `consumer` with each `topic` that it has read.
pub(in crate::store) const TOPICS_READ: &str =
    "(select distinct consumer, topic from {schema}.inbox_offsets) as topics_read";

const FORGET_TOPIC: &str = "
    with changed as (update {schema}.inbox_offsets set forgotten = true where consumer = $1 and topic = $2 returning 1)
    select count(*) > 0, {schema}.inbox_enter(null, null) from changed";

const REMEMBER_TOPICS: &str = "
    update {schema}.inbox_offsets set forgotten = false
    where consumer = $1 and topic = any($2) and forgotten";

/// A place in a partition, as Postgres holds it.
#[derive(Debug)]
pub(crate) struct StoredOffset {
    pub(crate) next_offset: i64,
    /// Nil if the brokers give topics no id.
    pub(crate) topic_id: Uuid,
    /// The topic's partitions from this number on are younger than the consumer's first start.
    pub(crate) first_partitions: Option<i32>,
    pub(crate) landmarks: Option<Landmarks>,
}

impl StoredOffset {
    /// The leader epoch of the last record below the offset.
    pub(crate) fn epoch(&self) -> Option<i32> {
        let next = self.landmarks.as_ref()?.next;
        next.epoch.filter(|_| next.offset == self.next_offset)
    }
}

/// A partition's progress since its offset was last stored.
#[derive(Clone)]
pub(crate) struct Checkpoint {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
    pub(crate) stored_before: i64,
    /// They have the topic's id, and the offset to store.
    pub(crate) landmarks: Landmarks,
    pub(crate) caught_up_at: Option<Instant>,
    /// The first offset that was read, which its commit to the group names too.
    pub(crate) origin: Option<i64>,
    /// Written in the same transaction, so that no stored offset ever passes a gap that is not on record.
    pub(crate) gaps: Vec<Gap>,
}

impl Checkpoint {
    /// Everything below it is durable.
    pub(crate) fn offset(&self) -> i64 {
        self.landmarks.next.offset
    }
}

/// What a consumer has read of one partition, as an operator sees it.
#[derive(Clone, Debug)]
pub struct Extent {
    pub topic: String,
    pub number: i32,
    pub topic_id: Option<Uuid>,
    /// From where it is known to have read.
    pub first_read: i64,
    /// It has finished everything below this offset.
    pub reached: i64,
    pub asked_at: SystemTime,
}

pub(crate) async fn read(store: &Store) -> Result<HashMap<PartitionId, StoredOffset>, Error> {
    let mut offsets = HashMap::new();
    for row in store.rows(READ, &[&store.consumer()]).await? {
        let landmarks: Option<String> = row.get(5)?;
        let offset = StoredOffset {
            next_offset: row.get(2)?,
            topic_id: row.get::<Option<Uuid>>(3)?.unwrap_or_default(),
            first_partitions: row.get(4)?,
            landmarks: landmarks.and_then(|json| serde_json::from_str(&json).ok()),
        };
        offsets.insert((row.get(0)?, row.get(1)?), offset);
    }
    Ok(offsets)
}

/// Stores the offsets with their landmarks, then the gaps. Returns false, and `tx` must roll back, unless
/// every row was still as this session had left it. `leaving` marks an orderly hand-over.
pub(crate) async fn advance(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    checkpoints: &[Checkpoint],
    leaving: bool,
) -> Result<bool, Error> {
    let topics: Vec<_> = checkpoints.iter().map(|c| &*c.topic).collect();
    let numbers: Vec<_> = checkpoints.iter().map(|c| c.partition).collect();
    let topic_ids: Vec<_> = checkpoints.iter().map(|c| c.landmarks.topic_id).collect();
    let next: Vec<_> = checkpoints.iter().map(Checkpoint::offset).collect();
    let before: Vec<_> = checkpoints.iter().map(|c| c.stored_before).collect();
    let origins: Vec<_> = checkpoints.iter().map(|c| c.origin).collect();
    // Measured after `now()` was fixed, so the error is on the early side.
    let age = |c: &Checkpoint| Some(millis(c.caught_up_at?.elapsed()));
    let ages: Vec<_> = checkpoints.iter().map(age).collect();
    let as_json = |c: &Checkpoint| serde_json::to_string(&c.landmarks);
    let texts: Result<Vec<_>, _> = checkpoints.iter().map(as_json).collect();
    let landmarks = texts.map_err(|error| Error::wrapping(ErrorKind::Unavailable, error))?;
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
        &landmarks,
        &origins,
    ];
    if store.query(tx, ADVANCE, params).await?.len() < checkpoints.len() {
        return Ok(false);
    }
    for checkpoint in checkpoints {
        let partition = (&*checkpoint.topic, checkpoint.partition);
        for gap in &checkpoint.gaps {
            gaps::record(store, tx, partition, checkpoint.landmarks.topic_id, *gap).await?;
        }
    }
    Ok(true)
}

/// In the order of topic and partition.
pub async fn extents<R: Runner>(runner: &R, consumer: &str) -> Result<Vec<Extent>, R::Error> {
    let extent = |row: &Row| {
        Ok(Extent {
            topic: row.named("topic")?,
            number: row.named("partition")?,
            topic_id: row.named("topic_id")?,
            first_read: row.named("first_read")?,
            reached: row.named("next_offset")?,
            asked_at: row.named("clock_timestamp")?,
        })
    };
    let rows = runner.rows(EXTENTS, &[&consumer]).await?;
    rows.iter().map(extent).collect()
}

/// The topics that any consumer has read.
pub async fn topics<R: Runner>(runner: &R) -> Result<Vec<String>, R::Error> {
    let sql = format!("select distinct topic from {TOPICS_READ}");
    runner.values(&sql, &[]).await
}

/// Returns whether the consumer ever read `topic`.
pub async fn forget_topic<R: Runner>(
    runner: &R,
    consumer: &str,
    topic: &str,
) -> Result<bool, R::Error> {
    runner.value(FORGET_TOPIC, &[&consumer, &topic]).await
}

/// Takes back an operator's word that one of these topics is no longer read.
pub(crate) async fn remember_topics(store: &Store, topics: &[String]) -> Result<(), Error> {
    let params: Params = &[&store.consumer(), &topics];
    store.rows(REMEMBER_TOPICS, params).await.map(drop)
}
