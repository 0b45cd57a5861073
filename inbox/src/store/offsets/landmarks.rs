//! What a consumer has seen of a partition's log. By that, the next owner knows the log again.

use std::collections::HashMap;

use oncebox_core::Params;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    error::{Error, ErrorKind},
    record::{PartitionId, Sighting},
    store::handle::{SessionStore, Store},
    transaction::Tx,
};

const READ: &str = "
    select topic, partition, landmarks::text from {schema}.inbox_offsets_of($1) where landmarks is not null";

/// The rows exist. Unlike an update's join, a conflict finds them by the key whatever the statistics.
const NOTE: &str = "
    insert into {schema}.inbox_offsets (consumer, topic, partition, next_offset, landmarks)
    select $1, topic, partition, (given::jsonb -> 'next' ->> 'offset')::bigint, given::jsonb
    from unnest($2, $3, $4) as each_one (topic, partition, given)
    on conflict (consumer, topic, partition) do update set landmarks = excluded.landmarks";

/// Keeps a copy of the row's topic id and offset. If those differ from the row's, the landmarks are stale.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Landmarks {
    pub(crate) topic_id: Uuid,
    pub(crate) next: Place,
    /// The last end that each leader has reported, until it is reached.
    pub(crate) ends: Vec<Place>,
    /// The furthest record that was read.
    pub(crate) record: Option<Sighting>,
    /// Its timestamp, which is kept when the record is deleted or damaged.
    pub(crate) read_until: Option<i64>,
    /// The record at `next`, if that was read and not handled.
    pub(crate) unfinished: Option<Sighting>,
    pub(crate) forgotten: Option<Forgotten>,
}

/// The first records of a log that is read again. They were handled, but their ids may be pruned.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Forgotten {
    pub(crate) below: i64,
    pub(crate) stamped_before: i64,
}

/// An offset, with a leader epoch that no record below it exceeds.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Place {
    pub(crate) offset: i64,
    pub(crate) epoch: Option<i32>,
}

pub(crate) async fn read(store: &Store) -> Result<HashMap<PartitionId, Landmarks>, Error> {
    let mut all = HashMap::new();
    for row in store.statement(READ, &[&store.consumer()]).await? {
        if let Ok(landmarks) = serde_json::from_str(&row.get::<String>(2)?) {
            all.insert((row.get(0)?, row.get(1)?), landmarks);
        }
    }
    Ok(all)
}

/// For partitions that this transaction has advanced.
pub(crate) async fn note(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    noted: &[(&str, i32, &Landmarks)],
) -> Result<(), Error> {
    let topics: Vec<_> = noted.iter().map(|(topic, ..)| *topic).collect();
    let numbers: Vec<_> = noted.iter().map(|(_, number, _)| *number).collect();
    let texts = noted.iter().map(|(.., marks)| serde_json::to_string(marks));
    let texts = texts
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| Error::wrapping(ErrorKind::Unavailable, error))?;
    let params: Params = &[&store.consumer(), &topics, &numbers, &texts];
    store.query(tx, NOTE, params).await.map(drop)
}
