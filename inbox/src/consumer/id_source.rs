//! Where a consumer finds each message's id.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    str::FromStr,
    sync::Arc,
};

use serde_json::value::RawValue;

use crate::{Error, ErrorKind, Message, MessageId, id::hash_of, message::Record};

/// Where a message's id is. The default is the first of the headers `id`, `ce_id` and `messageId`,
/// in any letter case.
///
/// Parses from `header:NAME`, `key`, `json:/pointer`, `content` or `position`.
#[derive(Clone, Default)]
pub struct IdSource(Source);

type Finder = dyn Fn(&Message) -> Option<MessageId> + Send + Sync;

#[derive(Clone, Default)]
enum Source {
    #[default]
    UsualHeaders,
    Header(String),
    Key,
    Json(String),
    Content,
    Position,
    Custom(Arc<Finder>),
}

impl IdSource {
    /// The last header with exactly this name.
    pub fn header(name: impl Into<String>) -> Self {
        Self(Source::Header(name.into()))
    }

    /// The record's key.
    pub fn key() -> Self {
        Self(Source::Key)
    }

    /// The string or number at a JSON pointer, such as `/order/id`. A number is taken as written.
    pub fn json(pointer: impl Into<String>) -> Self {
        Self(Source::Json(pointer.into()))
    }

    /// A hash of the topic, key and payload, for sources whose resends are equal byte for byte.
    pub fn content() -> Self {
        Self(Source::Content)
    }

    /// The record's topic, partition, offset and timestamp. Stops redeliveries, but not resends.
    pub fn position() -> Self {
        Self(Source::Position)
    }

    /// Whatever `find` returns, which must depend on the message alone.
    pub fn custom<I: Into<MessageId>>(
        find: impl Fn(&Message) -> Option<I> + Send + Sync + 'static,
    ) -> Self {
        Self(Source::Custom(Arc::new(move |message| {
            find(message).map(Into::into)
        })))
    }

    pub(super) fn problem(&self) -> Option<String> {
        match &self.0 {
            Source::Header(name) if name.is_empty() => {
                Some("the id header's name is empty".to_owned())
            }
            Source::Json(pointer) if !pointer.is_empty() && !pointer.starts_with('/') => {
                Some(format!(
                    "{pointer:?} is not a JSON pointer: start it with '/', as in \"/order/id\""
                ))
            }
            _ => None,
        }
    }

    pub(super) fn find(&self, message: &Message) -> Result<MessageId, Error> {
        let found = match &self.0 {
            Source::UsualHeaders => ["id", "ce_id", "messageId"].iter().find_map(|wanted| {
                let named = message
                    .headers()
                    .filter(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()));
                named
                    .last()?
                    .1
                    .filter(|value| !value.is_empty())
                    .map(Into::into)
            }),
            Source::Header(name) => message.header(name).map(Into::into),
            Source::Key => message.key().map(Into::into),
            Source::Json(pointer) => message
                .payload()
                .and_then(|payload| at_pointer(payload, pointer)),
            Source::Content => Some(
                (&hash_of(&[
                    Some(message.topic().as_bytes()),
                    message.key(),
                    message.payload(),
                ]))
                    .into(),
            ),
            Source::Position => Some(position_of(&message.record)),
            Source::Custom(find) => {
                catch_unwind(AssertUnwindSafe(|| find(message))).map_err(|_| {
                    Error::new(ErrorKind::Rejected, "the closure that finds ids panicked")
                })?
            }
        };
        found.filter(|id| !id.as_bytes().is_empty()).ok_or_else(|| {
            let problem = format!(
                "no message id in {self:?}: have the producer send one, or choose another `IdSource` \
                 (header:NAME, key, json:/pointer, content, position, or a closure), then retry"
            );
            Error::new(ErrorKind::Rejected, problem)
        })
    }
}

/// The timestamp tells a record from the one that had its offset before the topic was made anew.
pub(super) fn position_of(record: &Record) -> MessageId {
    let Record {
        topic,
        partition,
        offset,
        time,
        ..
    } = record;
    format!("{topic}/{partition}/{offset}@{}", time.unwrap_or(-1)).into()
}

/// Walks raw values: parsed into floats, two long numbers could become one id.
fn at_pointer(payload: &[u8], pointer: &str) -> Option<MessageId> {
    let mut value: &RawValue = serde_json::from_slice(payload).ok()?;
    for step in pointer.split('/').skip(1) {
        value = if value.get().starts_with('[') {
            *serde_json::from_str::<Vec<&RawValue>>(value.get())
                .ok()?
                .get(step.parse::<usize>().ok()?)?
        } else {
            let fields: std::collections::HashMap<String, &RawValue> =
                serde_json::from_str(value.get()).ok()?;
            fields.get(&step.replace("~1", "/").replace("~0", "~"))?
        };
    }
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str::<String>(value.get())
            .ok()
            .map(Into::into),
        b'-' | b'0'..=b'9' => Some(value.get().into()),
        _ => None,
    }
}

impl fmt::Debug for IdSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::UsualHeaders => f.write_str("the headers id, ce_id or messageId"),
            Source::Header(name) => write!(f, "the header {name:?}"),
            Source::Key => f.write_str("the key"),
            Source::Json(pointer) => write!(f, "the JSON payload at {pointer:?}"),
            Source::Content => f.write_str("the content"),
            Source::Position => f.write_str("the position"),
            Source::Custom(_) => f.write_str("the closure's result"),
        }
    }
}

impl FromStr for IdSource {
    type Err = InvalidIdSource;

    fn from_str(text: &str) -> Result<Self, InvalidIdSource> {
        let source = match (text, text.split_once(':')) {
            (_, Some(("header", name))) => Self::header(name),
            (_, Some(("json", pointer))) => Self::json(pointer),
            ("key", _) => Self::key(),
            ("content", _) => Self::content(),
            ("position", _) => Self::position(),
            _ => {
                return Err(InvalidIdSource(
                    "use header:NAME, key, json:/pointer, content or position".to_owned(),
                ));
            }
        };
        source
            .problem()
            .map_or(Ok(source), |problem| Err(InvalidIdSource(problem)))
    }
}

/// Text that does not describe an [`IdSource`].
#[derive(Clone, Debug)]
pub struct InvalidIdSource(String);

impl fmt::Display for InvalidIdSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InvalidIdSource {}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(source: &str, message: &Message) -> Option<String> {
        source
            .parse::<IdSource>()
            .unwrap()
            .find(message)
            .ok()
            .map(|id| id.to_string())
    }

    #[test]
    fn the_usual_headers_are_tried_in_order_and_in_any_case() {
        let id = |message: &Message| IdSource::default().find(message).unwrap().to_string();
        let message = Message::new("t", "")
            .with_header("MESSAGEID", "c")
            .with_header("id", "");
        assert_eq!(id(&message), "c");
        let message = message.with_header("ce_id", "b");
        assert_eq!(id(&message), "b");
        assert_eq!(id(&message.with_header("Id", "a")), "a");
    }

    #[test]
    fn json_pointers_keep_every_digit_and_take_only_scalars() {
        let payload =
            r#" {"a/b": [{"n": 123456789012345678901234567890}, "x\u0079"], "z": null, "e": ""}"#;
        let message = Message::new("t", payload);
        assert_eq!(
            found("json:/a~1b/0/n", &message).unwrap(),
            "123456789012345678901234567890"
        );
        assert_eq!(found("json:/a~1b/1", &message).unwrap(), "xy");
        for nothing in [
            "json:/a~1b",
            "json:/a~1b/2",
            "json:/z",
            "json:/e",
            "json:/e/f",
            "json:/y",
        ] {
            assert_eq!(found(nothing, &message), None, "{nothing}");
        }
        assert_eq!(
            found("json:/a", &Message::new("t", "[".repeat(100_000))),
            None
        );
    }

    #[test]
    fn content_covers_the_key_and_the_payload_but_not_the_headers() {
        let message = Message::new("t", "p").with_key("k");
        let id = found("content", &message);
        assert_eq!(
            found("content", &message.clone().with_header("sent", "again")),
            id
        );
        assert_ne!(found("content", &message.with_key("other")), id);
        assert_ne!(found("content", &Message::new("t", "q").with_key("k")), id);
    }

    #[test]
    fn bad_descriptions_are_refused() {
        for text in ["", "id", "header:", "json:order.id", "key:x"] {
            assert!(text.parse::<IdSource>().is_err(), "{text}");
        }
    }
}
