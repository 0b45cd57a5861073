//! Records, as they are sent and as they are read.

use std::fmt;

use anyhow::{Result, anyhow};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, Headers, Message, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::Kafka;

/// A record that was read from a topic.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// `None` is a null key.
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub payload: Option<Vec<u8>>,
    /// In their order on the wire.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    pub(super) fn copy_of(message: &impl Message) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis().unwrap_or(-1),
            key: message.key().map(Vec::from),
            payload: message.payload().map(Vec::from),
            headers: (headers.map(|h| (h.key.to_owned(), h.value.map(Vec::from)))).collect(),
        }
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let (_, value) = self.headers.iter().rfind(|(key, _)| key == name)?;
        value.as_deref()
    }

    /// The `id` header, if it is there and is text.
    pub fn id(&self) -> Option<&str> {
        str::from_utf8(self.header("id")?).ok()
    }

    /// The key as text. Empty if it is null.
    pub fn key_text(&self) -> String {
        text(&self.key).unwrap_or_default()
    }

    /// The payload as text. Empty if it is null.
    pub fn text(&self) -> String {
        text(&self.payload).unwrap_or_default()
    }
}

fn text(bytes: &Option<Vec<u8>>) -> Option<String> {
    Some(String::from_utf8_lossy(bytes.as_ref()?).into_owned())
}

/// Shows bytes as text, so that a failed assertion can be read.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headers: Vec<_> = self.headers.iter().map(|(n, v)| (n, text(v))).collect();
        f.debug_struct("Record")
            .field("partition", &self.partition)
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp)
            .field("key", &text(&self.key))
            .field("payload", &text(&self.payload))
            .field("headers", &headers)
            .finish()
    }
}

/// A record to [produce](Kafka::produce). The default is a tombstone with no key.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NewRecord {
    key: Option<Vec<u8>>,
    payload: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
    partition: Option<i32>,
    timestamp: Option<i64>,
}

impl NewRecord {
    /// A record with this payload.
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        Self {
            payload: Some(payload.into()),
            ..Self::default()
        }
    }

    /// Sets the key, which picks the partition as it would for a Java producer.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds the `id` header.
    pub fn id(self, id: impl ToString) -> Self {
        self.header("id", id.to_string())
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.to_owned(), Some(value.into())));
        self
    }

    /// Adds a header whose value is null.
    pub fn null_header(mut self, name: &str) -> Self {
        self.headers.push((name.to_owned(), None));
        self
    }

    /// Sets the partition.
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the timestamp, in milliseconds since 1970.
    pub fn timestamp(mut self, milliseconds: i64) -> Self {
        self.timestamp = Some(milliseconds);
        self
    }

    fn addressed_to<'a>(&'a self, topic: &'a str) -> FutureRecord<'a, [u8], [u8]> {
        let mut headers = OwnedHeaders::new();
        for (key, value) in &self.headers {
            let value = value.as_deref();
            headers = headers.insert(Header { key, value });
        }
        FutureRecord {
            topic,
            partition: self.partition,
            payload: self.payload.as_deref(),
            key: self.key.as_deref(),
            timestamp: self.timestamp,
            headers: Some(headers),
        }
    }
}

impl Kafka {
    /// Sends records in order, outside any transaction, and waits until all are acknowledged.
    /// Returns the partition and offset of each.
    pub async fn produce(
        &self,
        topic: &str,
        records: impl IntoIterator<Item = NewRecord>,
    ) -> Result<Vec<(i32, i64)>> {
        let records: Vec<_> = records.into_iter().collect();
        let producer: FutureProducer = self
            .client_config()
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("message.max.bytes", "100000000")
            .set("queue.buffering.max.messages", "0")
            .create()?;
        let mut deliveries = Vec::new();
        for record in &records {
            match producer.send_result(record.addressed_to(topic)) {
                Ok(delivery) => deliveries.push(delivery),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    return Err(anyhow!("produce at most 1 GiB in one call"));
                }
                Err((error, _)) => return Err(error.into()),
            }
        }
        let mut positions = Vec::new();
        for delivery in deliveries {
            let delivered = delivery.await?.map_err(|(error, _)| error)?;
            positions.push((delivered.partition, delivered.offset));
        }
        Ok(positions)
    }
}
