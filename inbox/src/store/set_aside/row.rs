//! A message as a row.

use std::time::Duration;

use oncebox_core::Row;
use uuid::Uuid;

use crate::{
    error::Error,
    id::shortened,
    record::{Record, Rerun},
};

/// The row of a message that is set aside.
#[derive(Clone)]
pub(crate) struct AsideRow {
    pub(crate) seq: i64,
    /// The stored id under which it is claimed.
    pub(crate) id: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// It runs once it is its lane's oldest.
    Waiting,
    Failed,
    /// An at-most-once effect was begun.
    InDoubt,
}

impl State {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::InDoubt => "in_doubt",
        }
    }
}

/// A row's next state.
#[derive(Clone, Copy)]
pub(crate) struct Change<'a> {
    pub(crate) state: State,
    pub(crate) holds: bool,
    pub(crate) attempts_made: i32,
    /// Names an at-most-once attempt.
    pub(crate) token: Option<i64>,
    pub(crate) busy_for: Option<Duration>,
    pub(crate) error: &'a str,
}

/// What orders a record among those that are set aside. Topic names hold neither separator.
pub(in crate::store) fn lane_of(record: &Record) -> Vec<u8> {
    let lane = match &record.key {
        Some(key) => [record.topic.as_bytes(), b":", key].concat(),
        None => record.position_id().as_bytes().to_vec(),
    };
    if let std::borrow::Cow::Owned(short) = shortened(&lane) {
        short
    } else {
        lane
    }
}

/// Reads `topic, partition, kafka_offset, message_time, key, payload, headers`, which lead `row`,
/// and `rerun, new_ids, new_event_ids` at `rerun_column`.
pub(super) fn record_from(row: &Row, rerun_column: usize) -> Result<Record, Error> {
    let new_ids = row.get::<Option<bool>>(rerun_column + 1)? == Some(true);
    let new_event_ids = row.get::<Option<bool>>(rerun_column + 2)? == Some(true);
    let rerun = row.get::<Option<Uuid>>(rerun_column)?;
    Ok(Record {
        topic: row.get::<String>(0)?.into(),
        partition: row.get(1)?,
        offset: row.get(2)?,
        time: row.get(3)?,
        key: row.get(4)?,
        payload: row.get(5)?,
        headers: row.get(6)?,
        rerun: rerun.map(|id| Rerun {
            id,
            new_ids,
            new_event_ids,
        }),
        ..Record::default()
    }
    .with_original_time())
}
