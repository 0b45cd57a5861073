//! A record as it was read, before it has an id.

use std::{borrow::Cow, sync::Arc};

use oncebox_core::headers;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::id::{MessageId, shortened};

/// A topic's name and a partition's number.
pub(crate) type PartitionId = (String, i32);

#[derive(Clone, Default)]
pub(crate) struct Record {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    /// Milliseconds since 1970. It is the original time if a relay has replaced the timestamp.
    pub(crate) time: Option<i64>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) payload: Option<Vec<u8>>,
    pub(crate) headers: Vec<u8>,
    /// Nil unless it comes straight from brokers that give topics an id.
    pub(crate) topic_id: Uuid,
    /// Whether another record may have had this offset: the topic was made anew, or truncated.
    pub(crate) offset_reused: bool,
    pub(crate) rerun: Option<Rerun>,
    /// As the broker sent it, if it comes straight from one.
    pub(crate) sighting: Sighting,
}

/// Enough of a record to tell it from another at its offset.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Sighting {
    pub(crate) offset: i64,
    pub(crate) epoch: Option<i32>,
    pub(crate) time: Option<i64>,
    pub(crate) size: usize,
}

/// The request for which a message that was handled runs again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rerun {
    pub(crate) id: Uuid,
    pub(crate) new_ids: bool,
    /// Whether its events get new ids, while its idempotency keys stay.
    pub(crate) new_event_ids: bool,
}

#[cfg(feature = "kafka")]
impl From<oncebox_connect::kafka::ffi::FetchedRecord> for Record {
    fn from(record: oncebox_connect::kafka::ffi::FetchedRecord) -> Self {
        let parts = [&record.key, &record.payload].into_iter().flatten();
        Self {
            sighting: Sighting {
                offset: record.offset,
                epoch: record.leader_epoch,
                time: record.time,
                size: parts.map(Vec::len).sum::<usize>() + record.headers.len(),
            },
            topic: record.topic,
            partition: record.partition,
            offset: record.offset,
            time: record.time,
            key: record.key,
            payload: record.payload,
            headers: record.headers,
            topic_id: Uuid::nil(),
            offset_reused: false,
            rerun: None,
        }
        .with_original_time()
    }
}

impl Record {
    /// Undoes a relay's restamping, so that a message is the same however long it has waited. A
    /// handler that forwards its headers then does not give its time to another event.
    pub(crate) fn with_original_time(mut self) -> Self {
        if let Some(time) = headers::original_time(&self.headers) {
            self.time = Some(time);
            headers::remove(&mut self.headers, headers::ORIGINAL_TIME);
        }
        self
    }

    /// What orders it among the records that are set aside. Topic names hold neither separator.
    pub(crate) fn lane(&self) -> Vec<u8> {
        let lane = match &self.key {
            Some(key) => [self.topic.as_bytes(), b":", key].concat(),
            None => self.position_id().as_bytes().to_vec(),
        };
        match shortened(&lane) {
            Cow::Owned(short) => short,
            Cow::Borrowed(_) => lane,
        }
    }

    /// The timestamp tells a record from the one that had its offset before the topic was made anew.
    pub(crate) fn position_id(&self) -> MessageId {
        let Self {
            topic,
            partition,
            offset,
            time,
            ..
        } = self;
        format!("{topic}/{partition}/{offset}@{}", time.unwrap_or(-1)).into()
    }
}
