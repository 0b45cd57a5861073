//! A message as a row.

use std::time::Duration;

use oncebox_core::Row;
use uuid::Uuid;

use crate::{
    error::Error,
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

/// Beside the table's own columns, `row` must have its rerun's `new_event_ids`.
pub(super) fn record_from(row: &Row) -> Result<Record, Error> {
    let new_ids = row.named::<Option<bool>>("new_ids")? == Some(true);
    let new_event_ids = row.named::<Option<bool>>("new_event_ids")? == Some(true);
    Ok(Record {
        topic: row.named::<&str>("topic")?.into(),
        partition: row.named("partition")?,
        offset: row.named("kafka_offset")?,
        time: row.named("message_time")?,
        key: row.named("key")?,
        payload: row.named("payload")?,
        headers: row.named("headers")?,
        rerun: row.named::<Option<Uuid>>("rerun")?.map(|id| Rerun {
            id,
            new_ids,
            new_event_ids,
        }),
        ..Record::default()
    }
    .with_original_time())
}
