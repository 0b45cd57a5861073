//! An event.

use std::{fmt, time::SystemTime};

use oncebox_core::{Cause, Codec, EventType, IntoKey, Schema, headers, lineage::Child};
use serde::Serialize;
use uuid::Uuid;

use crate::Error;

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
    /// The token of the message that caused it.
    cause: Option<usize>,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<SystemTime>,
    pub(crate) lock_key: bool,
    pub(crate) content_type: Option<&'static str>,
    /// Why its value could not be encoded. Staging reports that.
    pub(crate) unencodable: Option<String>,
    pub(crate) names_id_header: bool,
    /// The CloudEvents source and type.
    pub(crate) cloud_event: Option<(String, String)>,
}

impl Event {
    /// An event from a typed value: on its type's topic, with its key, and with the header `type`.
    ///
    /// If the value cannot be encoded, staging or scheduling the event fails.
    pub fn of<E: EventType<C>, C: Codec<E>>(value: &E) -> Self {
        let mut event = Self::without_payload(E::TOPIC)
            .key(value.key())
            .header(headers::TYPE, E::NAME);
        event.content_type = C::CONTENT_TYPE;
        match C::encode(value) {
            Ok(_) if E::NAME.is_empty() => {
                event.unencodable = Some("the event type's NAME is empty".to_owned())
            }
            Ok(payload) => event.payload = Some(payload),
            Err(error) => {
                event.unencodable = Some(format!(
                    "the event {:?} cannot be encoded: {error}",
                    E::NAME
                ))
            }
        }
        event
    }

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
            content_type: Some("application/json"),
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
            cause: None,
            partition: None,
            timestamp: None,
            lock_key: false,
            content_type: None,
            unencodable: None,
            names_id_header: false,
            cloud_event: None,
        }
    }

    /// Sets the key. Events that share a topic and a key arrive in order.
    pub fn key(mut self, key: impl IntoKey) -> Self {
        self.key = Some(key.into_key());
        self
    }

    /// Sends it to this topic instead, as where each environment has topics of its own.
    pub fn topic(mut self, topic: impl Into<String>) -> Self {
        self.topic = topic.into();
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
    /// This adds the headers `caused_by`, with that message's id, and `first_cause`. In a batch
    /// handler, it also says which message the event's [id](Self::id) follows from.
    pub fn caused_by(mut self, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        self.cause = cause.token;
        self.verbatim_headers(cause.headers().map(|(name, value)| (name, Some(value))))
    }

    /// Sets the id by which consumers recognise a duplicate.
    ///
    /// In a handler's transaction, the default follows from the message, so work that is done again
    /// stages the same ids. Elsewhere it is a new UUIDv7.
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

    /// Sets the record's timestamp. The default is the moment of staging, on the database's clock, or
    /// of publishing if the event has waited. Kafka counts retention from it.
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
    /// `source` must be a URI reference, such as `/order-service`, or staging fails.
    /// A JSON event also gets its `content-type` header; give other payloads one yourself.
    pub fn cloud_event(mut self, source: impl Into<String>, event_type: impl Into<String>) -> Self {
        self.cloud_event = Some((source.into(), event_type.into()));
        self
    }

    pub(crate) fn size(&self) -> usize {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
        length(&self.key) + length(&self.payload) + self.headers.len()
    }

    pub(crate) fn as_child<'a>(&'a self, outbox: &'a Schema) -> Child<'a> {
        let header = |name| headers::last(&self.headers, name);
        let cloud_type = self.cloud_event.as_ref().map(|(_, name)| name.as_bytes());
        Child {
            cause: self.cause,
            id: self.id,
            outbox: outbox.name(),
            topic: &self.topic,
            key: self.key.as_deref(),
            type_name: header(headers::TYPE).or(header("ce_type")).or(cloud_type),
        }
    }

    fn push_header(mut self, name: &str, value: Option<&[u8]>) -> Self {
        self.names_id_header |= name == headers::ID;
        self.verbatim_headers([(name, value)])
    }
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
