//! What is added to an event, and the checks that it passes, before any SQL runs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fluent_uri::UriRef;
use oncebox_core::headers;
use uuid::Uuid;

use crate::{error::Error, event::Event};

const MAX_TOPIC_LENGTH: usize = 249;
/// librdkafka reads no header of a record that has over 100,000, not even its id. The SQL function
/// `encode_headers` has the same limit.
const MAX_HEADERS: usize = 10_000;
/// The end of the year 9999, beyond which timestamps have no standard text.
pub(crate) const LATEST_TIME: Duration = Duration::from_secs(253_402_300_799);

impl Event {
    /// Settles the id and the headers that depend on it, and checks the result.
    ///
    /// `now` gives the time for a CloudEvent that has no timestamp.
    pub(crate) fn complete(
        &mut self,
        now: fn() -> Option<SystemTime>,
        max_bytes: usize,
    ) -> Result<Uuid, Error> {
        self.check_fields()?;
        let id = *self.id.get_or_insert_with(Uuid::now_v7);
        self.add_cloud_event_headers(id, now)?;
        #[cfg(feature = "opentelemetry")]
        oncebox_core::trace_context::inject(&mut self.headers);
        let count = headers::decode(&self.headers).count();
        if count > MAX_HEADERS {
            return Err(Error::invalid(format!(
                "the event has {count} headers, and the limit is {MAX_HEADERS}: put that data in the payload"
            )));
        }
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

    /// For the `oncebox` command, which checks a topic's name before it has a connection.
    #[doc(hidden)]
    pub fn check_fields(&self) -> Result<(), Error> {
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
        let problem = if let Some(problem) = &self.unencodable {
            problem
        } else if self.names_id_header {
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
        check_cloud_event(&source, &event_type).map_err(Error::invalid)?;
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
            ("content-type", self.content_type.map(String::from)),
        ];
        for (name, value) in attributes {
            if let (None, Some(value)) = (headers::find(&self.headers, name), value) {
                headers::push(&mut self.headers, name.as_bytes(), Some(value.as_bytes()));
            }
        }
        Ok(())
    }
}

/// A source is never escaped for the user: with other bytes, a resent event would be no duplicate.
fn check_cloud_event(source: &str, event_type: &str) -> Result<(), &'static str> {
    if source.is_empty() || event_type.is_empty() {
        Err("a CloudEvent needs a source and a type that are not empty")
    } else if UriRef::parse(source).is_err() {
        Err(
            "a CloudEvent's source must be a URI reference, such as \"/order-service\": write a space \
             as %20. Consumers tell duplicates by the source, so to keep one that you have published, \
             also set it as the header `ce_source`",
        )
    } else if event_type.contains(char::is_control) {
        Err("a CloudEvent's type must have no control character, such as a line break")
    } else {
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
