//! A Kafka record as handlers see it.

#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    fmt,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use oncebox_core::{
    Cause,
    hash::{hash_of, start_of},
    headers,
    lineage::{Lineage, Parent},
    payload,
    time::{millis, time_from_millis},
};
use serde::Deserialize;
use uuid::Uuid;

use crate::{
    error::{Error, ErrorKind},
    id::{MessageId, is_unique, millis_in},
    record::{Record, Rerun},
};

/// A Kafka record. A consumer makes these; [`Message::new`] is for your tests.
#[derive(Clone)]
pub struct Message {
    pub(crate) record: Arc<Record>,
    pub(crate) id: MessageId,
    /// The id with its topic or source, as it is stored. `None` if it is stored bare.
    pub(crate) qualified: Option<Vec<u8>>,
    pub(crate) consumer: Option<Arc<str>>,
    /// Under a window, one id is accepted many times, and the timestamp tells those apart.
    pub(crate) windowed: bool,
}

impl Message {
    pub(crate) fn of(record: Arc<Record>) -> Self {
        Self {
            record,
            id: Vec::new().into(),
            qualified: None,
            consumer: None,
            windowed: false,
        }
    }

    /// Its id, as the id source found it. Empty until a consumer has.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// The topic that it came from.
    pub fn topic(&self) -> &str {
        &self.record.topic
    }

    /// The partition that it came from.
    pub fn partition(&self) -> i32 {
        self.record.partition
    }

    /// Its offset in that partition.
    pub fn offset(&self) -> i64 {
        self.record.offset
    }

    /// The record's timestamp. If a relay has replaced that because the event waited, it is the original.
    pub fn timestamp(&self) -> Option<SystemTime> {
        time_from_millis(self.record.time?)
    }

    /// The record's key.
    pub fn key(&self) -> Option<&[u8]> {
        self.record.key.as_deref()
    }

    /// The record's value; `None` for a tombstone.
    pub fn payload(&self) -> Option<&[u8]> {
        self.record.payload.as_deref()
    }

    /// Parses the payload. A tombstone reads as `null`, so an `Option<T>` accepts it. A UTF-8 byte
    /// order mark is ignored.
    ///
    /// # Errors
    /// If it does not parse. `?` then rejects the message, since no retry would help.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        let parsed = payload::parse(self.payload().unwrap_or(b"null"));
        parsed.map_err(|problem| {
            let problem = match self.payload() {
                Some(_) => problem,
                None => format!(
                    "the payload is not JSON for {}, since the message is a tombstone, which has no \
                     payload: parse it as an `Option`",
                    std::any::type_name::<T>()
                ),
            };
            Error::new(ErrorKind::Rejected, problem)
        })
    }

    /// The value of the last header called `name`, unless that is null.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        headers::last(&self.record.headers, name)
    }

    /// Every header's name and value, in order. Names may repeat and values may be null. The header
    /// `oncebox_time` is left out, since it gives the [`timestamp`](Self::timestamp).
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        headers::decode(&self.record.headers).flatten()
    }

    /// Whether this message was handled before, and runs again because of `oncebox reprocess`.
    pub fn is_rerun(&self) -> bool {
        self.record.rerun.is_some()
    }

    #[doc(hidden)]
    pub fn has_new_ids(&self) -> bool {
        self.renewal().is_some()
    }

    /// A key to hand to an email, SMS or payment provider, so that it can drop repeats.
    ///
    /// It is the same on every attempt and redelivery. It differs between consumers, between messages,
    /// and between the occurrences of one id that a window lets through. A rerun has the same key
    /// too, unless the operator asked for `--new-ids`.
    pub fn idempotency_key(&self) -> Uuid {
        self.derive(None)
    }

    /// A further key of that kind, for a handler that calls several providers; `name` tells them
    /// apart. It can also be an event's id, where the one that the event gets by itself will not do.
    pub fn derive_id(&self, name: &str) -> Uuid {
        let id = self.derive(Some(name));
        if let Some(rerun) = self.record.rerun.filter(|rerun| rerun.new_event_ids) {
            Lineage::renew(id, rerun.id);
        }
        id
    }

    /// As the inbox's tables have it.
    pub(crate) fn stored_id(&self) -> Cow<'_, [u8]> {
        let qualified = self.qualified.as_deref();
        qualified.map_or_else(|| self.id.stored(), Cow::Borrowed)
    }

    /// If it is known by its position, the same message as it is told from another that had that
    /// position. This leaves out the headers, to which a mirror may add its own.
    pub(crate) fn by_content(&self) -> Option<Self> {
        let id = self.id.as_bytes();
        let by_position =
            id.starts_with(self.topic().as_bytes()) && self.id == self.record.position_id();
        by_position.then(|| Self {
            qualified: Some(
                hash_of(&[Some(b"position"), Some(id), self.key(), self.payload()]).into(),
            ),
            ..self.clone()
        })
    }

    /// Tells two keys apart nearly always, in four bytes. The inbox stores it.
    pub(crate) fn key_hash(&self) -> i32 {
        i32::from_be_bytes(start_of(&hash_of(&[self.key()])))
    }

    /// What the ids of its events follow from. `salt` sets one database's apart.
    pub(crate) fn as_parent(&self, salt: &[u8]) -> Parent {
        let (record, id) = (&*self.record, self.id.as_bytes());
        // Any other id can come again, once the inbox has forgotten it.
        let is_unique = is_unique(id);
        let time = record.time.filter(|_| self.windowed || !is_unique);
        let stored_id = self.stored_id().into_owned();
        let seed = hash_of(&[
            Some(salt),
            self.consumer.as_deref().map(str::as_bytes),
            Some(&stored_id),
            time.map(i64::to_be_bytes).as_ref().map(|time| &time[..]),
            (!is_unique).then_some(record.topic.as_bytes()),
        ]);
        Parent {
            token: self.token(),
            seed,
            millis: time.map(i64::unsigned_abs).or_else(|| millis_in(id)),
            renewal: self.renewal(),
            stored_id,
            keyless_time: record.time.filter(|_| record.key.is_none()),
            earlier_timers: None,
        }
    }

    /// Its clones have the same.
    fn token(&self) -> usize {
        Arc::as_ptr(&self.record).addr()
    }

    fn renewal(&self) -> Option<Uuid> {
        let rerun = self.record.rerun?;
        (rerun.new_ids || rerun.new_event_ids).then_some(rerun.id)
    }

    fn derive(&self, name: Option<&str>) -> Uuid {
        let occurrence = self
            .record
            .time
            .filter(|_| self.windowed)
            .map(i64::to_be_bytes);
        let rerun = self.record.rerun.as_ref().filter(|rerun| rerun.new_ids);
        let parts = [
            self.consumer.as_deref().map(str::as_bytes),
            Some(self.qualified.as_deref().unwrap_or(self.id.as_bytes())),
            occurrence.as_ref().map(|time| &time[..]),
            name.map(str::as_bytes),
            rerun.map(|rerun| &rerun.id.as_bytes()[..]),
        ];
        // Even a null part would change the keys that providers have already seen.
        let hash = hash_of(&parts[..4 + usize::from(rerun.is_some())]);
        uuid::Builder::from_custom_bytes(start_of(&hash)).into_uuid()
    }
}

/// Building a message for a test.
impl Message {
    /// A message at offset 0 of partition 0, stamped with the present time.
    pub fn new(topic: &str, payload: impl Into<Vec<u8>>) -> Self {
        Self::tombstone(topic).edit(|record| record.payload = Some(payload.into()))
    }

    /// A message without a payload.
    pub fn tombstone(topic: &str) -> Self {
        Self::of(Arc::new(Record {
            topic: topic.into(),
            ..Record::default()
        }))
        .with_timestamp(SystemTime::now())
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(self, key: impl Into<Vec<u8>>) -> Self {
        self.edit(|record| record.key = Some(key.into()))
    }

    /// Appends a header.
    #[must_use]
    pub fn with_header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.edit(|record| {
            headers::push(&mut record.headers, name.as_bytes(), Some(value.as_ref()))
        })
    }

    /// Sets the timestamp. Kafka has none before 1970.
    #[must_use]
    pub fn with_timestamp(self, timestamp: SystemTime) -> Self {
        self.edit(|record| record.time = timestamp.duration_since(UNIX_EPOCH).ok().map(millis))
    }

    /// Sets the partition and offset.
    #[must_use]
    pub fn with_position(self, partition: i32, offset: i64) -> Self {
        self.edit(|record| (record.partition, record.offset) = (partition, offset))
    }

    /// Appends headers that are in their stored form.
    #[doc(hidden)]
    #[must_use]
    pub fn with_stored_headers(self, stored: &[u8]) -> Self {
        self.edit(|record| record.headers.extend(stored))
    }

    /// Makes it a [rerun](Self::is_rerun).
    #[must_use]
    pub fn with_rerun(self) -> Self {
        self.edit(|record| record.rerun = Some(Rerun::default()))
    }

    fn edit(mut self, change: impl FnOnce(&mut Record)) -> Self {
        change(Arc::make_mut(&mut self.record));
        self
    }
}

#[cfg(feature = "kafka")]
#[doc(hidden)]
impl From<oncebox_connect::kafka::ffi::FetchedRecord> for Message {
    fn from(record: oncebox_connect::kafka::ffi::FetchedRecord) -> Self {
        Self::of(Arc::new(record.into()))
    }
}

impl From<&Message> for Cause {
    fn from(message: &Message) -> Self {
        let first = message.header(headers::FIRST_CAUSE);
        Self::in_chain(message.id.as_bytes(), first, Some(message.token()))
    }
}

/// Leaves out the key, the payload and the headers, which do not belong in logs.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic())
            .field("partition", &self.partition())
            .field("offset", &self.offset())
            .finish_non_exhaustive()
    }
}
