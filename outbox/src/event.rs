//! An event, and the checks that it passes before any SQL runs.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use oncebox_driver::{Cause, headers};
use serde::Serialize;
use uuid::Uuid;

use crate::{Error, IntoKey};

const MAX_TOPIC_LENGTH: usize = 249;
/// The end of the year 9999, beyond which timestamps have no standard text.
pub(crate) const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// One Kafka record to be published.
///
/// ```
/// # use oncebox_outbox::Event;
/// let event = Event::json("order-paid", &serde_json::json!({ "cents": 1200 }))?
///     .key(42)
///     .header("region", "eu");
/// # Ok::<(), oncebox_outbox::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "an event does nothing until it is staged"]
pub struct Event {
    pub(crate) topic: String,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) payload: Option<Vec<u8>>,
    /// In their stored form.
    pub(crate) headers: Vec<u8>,
    pub(crate) id: Option<Uuid>,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<SystemTime>,
    pub(crate) lock_key: bool,
    is_json: bool,
    names_id_header: bool,
    /// The CloudEvents source and type.
    cloud_event: Option<(String, String)>,
}

impl Event {
    /// An event whose payload is these bytes.
    pub fn new(topic: impl Into<String>, payload: impl Into<Vec<u8>>) -> Self {
        Self {
            payload: Some(payload.into()),
            ..Self::without_payload(topic)
        }
    }

    /// An event whose payload is `value` as JSON.
    ///
    /// # Errors
    /// If `value` has no JSON form, as with a map whose keys are not text.
    pub fn json(
        topic: impl Into<String>,
        value: &(impl Serialize + ?Sized),
    ) -> Result<Self, Error> {
        let payload = serde_json::to_vec(value).map_err(|error| {
            Error::invalid(format!("the payload cannot be written as JSON: {error}"))
        })?;
        Ok(Self {
            is_json: true,
            ..Self::new(topic, payload)
        })
    }

    /// An event with a null payload, which deletes `key` from a compacted topic.
    pub fn tombstone(topic: impl Into<String>, key: impl IntoKey) -> Self {
        Self::without_payload(topic).key(key)
    }

    /// An event with a null payload and, so far, no key.
    pub fn without_payload(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            key: None,
            payload: None,
            headers: Vec::new(),
            id: None,
            partition: None,
            timestamp: None,
            lock_key: false,
            is_json: false,
            names_id_header: false,
            cloud_event: None,
        }
    }

    /// Sets the key. Events that share a topic and a key arrive in order.
    pub fn key(mut self, key: impl IntoKey) -> Self {
        self.key = Some(key.into_key());
        self
    }

    /// Adds a header. Headers keep their order, and names may repeat.
    ///
    /// The name `id` is taken by the event's [id](Self::id), and is refused when staging.
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.push_header(name, Some(value.as_ref()))
    }

    /// Adds a header whose value is null.
    pub fn null_header(self, name: &str) -> Self {
        self.push_header(name, None)
    }

    /// Adds headers exactly as given, to copy a record.
    ///
    /// If one is named `id`, consumers see that instead of this event's own id. So do not give one
    /// record's headers to two events for the same consumer: it would skip one as a duplicate.
    pub fn verbatim_headers<'a>(
        mut self,
        headers: impl IntoIterator<Item = (&'a str, Option<&'a [u8]>)>,
    ) -> Self {
        for (name, value) in headers {
            headers::push(&mut self.headers, name.as_bytes(), value);
        }
        self
    }

    /// Records which message led to this event, so that `oncebox trace` can follow the chain. In a
    /// handler, pass its `&Message`.
    ///
    /// This adds the headers `caused_by`, with that message's id, and `first_cause`.
    pub fn caused_by(self, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        self.verbatim_headers(cause.headers().map(|(name, value)| (name, Some(value))))
    }

    /// Sets the id by which consumers recognise a duplicate. The default is a new UUIDv7.
    pub fn id(mut self, id: Uuid) -> Self {
        self.id = Some(id);
        self
    }

    /// Chooses the partition, which otherwise follows from the key as for a Java producer.
    /// A key keeps its order only while it stays on one partition.
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the record's timestamp. The default is the moment of staging, on the database's clock.
    pub fn timestamp(mut self, timestamp: SystemTime) -> Self {
        self.timestamp = Some(timestamp);
        self
    }

    /// Locks this topic and key until the transaction ends, so that the key's events arrive in
    /// commit order. Needless if you lock the entity's row before you stage.
    pub fn lock_key(mut self) -> Self {
        self.lock_key = true;
        self
    }

    /// Makes this a CloudEvent in binary mode, with `ce_id` equal to the event's id.
    ///
    /// [`Event::json`] also gets its `content-type` header; give other payloads one yourself.
    pub fn cloud_event(mut self, source: impl Into<String>, event_type: impl Into<String>) -> Self {
        self.cloud_event = Some((source.into(), event_type.into()));
        self
    }

    fn push_header(mut self, name: &str, value: Option<&[u8]>) -> Self {
        self.names_id_header |= name == headers::ID;
        self.verbatim_headers([(name, value)])
    }

    /// Settles the id and the headers that depend on it, and checks the result.
    pub(crate) fn complete(&mut self, max_bytes: usize) -> Result<Uuid, Error> {
        self.complete_at(|| Some(SystemTime::now()), max_bytes)
    }

    /// `now` gives the time for a CloudEvent that has no timestamp.
    pub(crate) fn complete_at(
        &mut self,
        now: fn() -> Option<SystemTime>,
        max_bytes: usize,
    ) -> Result<Uuid, Error> {
        self.check_fields()?;
        let id = *self.id.get_or_insert_with(Uuid::now_v7);
        self.add_cloud_event_headers(id, now)?;
        #[cfg(feature = "opentelemetry")]
        oncebox_driver::trace_context::inject(&mut self.headers);
        let size = self.size();
        if size > max_bytes {
            return Err(Error::invalid(format!(
                "the event for topic {:?} is {size} bytes, and the limit is {max_bytes}: stage a reference to \
                 the data instead, or raise the topic's max.message.bytes and Outbox::max_event_bytes",
                self.topic
            )));
        }
        Ok(id)
    }

    pub(crate) fn size(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        length(&self.key) + length(&self.payload) + self.headers.len()
    }

    fn check_fields(&self) -> Result<(), Error> {
        if !is_topic_name(&self.topic) {
            let topic: String = self.topic.chars().take(80).collect();
            return Err(Error::invalid(format!(
                "{topic:?} is not a Kafka topic name: use 1 to {MAX_TOPIC_LENGTH} ASCII letters, digits, '.', '_' or '-'"
            )));
        }
        let in_range = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH)
                .is_ok_and(|since| since <= LATEST_TIME)
        };
        let problem = if self.names_id_header {
            "the header \"id\" carries the event's id: set it with Event::id"
        } else if self.partition.is_some_and(i32::is_negative) {
            "the partition must be 0 or more: leave it out to go by the key"
        } else if !self.timestamp.is_none_or(in_range) {
            "the timestamp must lie between the years 1970 and 9999"
        } else if self.lock_key && self.key.is_none() {
            "there is no key to lock: set one with Event::key"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }

    fn add_cloud_event_headers(
        &mut self,
        id: Uuid,
        now: fn() -> Option<SystemTime>,
    ) -> Result<(), Error> {
        let Some((source, event_type)) = self.cloud_event.take() else {
            return Ok(());
        };
        if source.is_empty() || event_type.is_empty() {
            return Err(Error::invalid(
                "a CloudEvent needs a source and a type that are not empty",
            ));
        }
        let time = self.timestamp.or_else(now);
        let attributes = [
            ("ce_specversion", Some("1.0".to_owned())),
            ("ce_id", Some(id.to_string())),
            ("ce_source", Some(source)),
            ("ce_type", Some(event_type)),
            (
                "ce_time",
                time.map(|time| humantime::format_rfc3339_millis(time).to_string()),
            ),
            (
                "content-type",
                self.is_json.then(|| "application/json".to_owned()),
            ),
        ];
        for (name, value) in attributes {
            let given = headers::decode(&self.headers)
                .flatten()
                .any(|(n, _)| n == name.as_bytes());
            if let (false, Some(value)) = (given, value) {
                headers::push(&mut self.headers, name.as_bytes(), Some(value.as_bytes()));
            }
        }
        Ok(())
    }
}

fn is_topic_name(name: &str) -> bool {
    (1..=MAX_TOPIC_LENGTH).contains(&name.len())
        && name
            .bytes()
            .all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
        && !matches!(name, "." | "..")
}

/// Leaves out the key, headers and payload, which do not belong in logs.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("topic", &self.topic)
            .field("id", &self.id)
            .field("bytes", &self.size())
            .finish_non_exhaustive()
    }
}
