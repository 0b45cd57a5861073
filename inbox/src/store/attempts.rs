//! The table `inbox_attempts`: the marks that watched handlers leave while they run.

use std::sync::Arc;

use oncebox_core::{Params, Row};
use uuid::Uuid;

use super::{handle::Store, runner::Runner};
use crate::{error::Error, record::Record};

/// A mark under another topic id is about the record that had this offset before.
const READ: &str = "select {schema}.inbox_unfinished($1, $2, $3, $4, $5)";

/// A mark must outlive this process, not Postgres, so it need not wait for the disk.
const MARK: &str = "
    insert into {schema}.inbox_attempts (consumer, topic, partition, kafka_offset, topic_id, unfinished)
    values ($1, $2, $3, $4, $5, $6)
    on conflict (consumer, topic, partition, kafka_offset) do update
    set topic_id = $5, unfinished = $6, began_at = now()
    returning set_config('synchronous_commit', 'off', true)";

/// A higher count is the mark of another instance, which has taken the message over.
const CLEAR: &str = "
    select set_config('synchronous_commit', 'off', true)
    from {schema}.inbox_clear_attempt($1, $2, $3, $4, $5, $6)";

/// The record that a mark is about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    topic: Arc<str>,
    partition: i32,
    offset: i64,
    topic_id: Uuid,
}

impl Position {
    pub(crate) fn of(record: &Record) -> Self {
        Self {
            topic: record.topic.clone(),
            partition: record.partition,
            offset: record.offset,
            topic_id: record.topic_id,
        }
    }

    async fn run(&self, store: &Store, sql: &str, more: Params<'_>) -> Result<Vec<Row>, Error> {
        let place: Params = &[
            &store.consumer(),
            &&*self.topic,
            &self.partition,
            &self.offset,
            &self.topic_id,
        ];
        store.rows(sql, &[place, more].concat()).await
    }
}

/// How many attempts began and never ended.
pub(crate) async fn unfinished(store: &Store, at: &Position) -> Result<i32, Error> {
    let rows = at.run(store, READ, &[]).await?;
    Ok(rows.first().map(|row| row.get(0)).transpose()?.unwrap_or(0))
}

pub(crate) async fn mark(store: &Store, at: &Position, unfinished: i32) -> Result<(), Error> {
    at.run(store, MARK, &[&unfinished]).await.map(drop)
}

pub(crate) async fn clear(store: &Store, at: &Position, at_most: i32) -> Result<(), Error> {
    at.run(store, CLEAR, &[&at_most]).await.map(drop)
}
