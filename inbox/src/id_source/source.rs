//! The choice among the sources of ids.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    str::FromStr,
    sync::Arc,
};

use oncebox_core::hash::hash_of;

use super::{
    cloud_event, json,
    lookup::{NoId, Scope, header_in_any_case},
    near::Sought,
};
use crate::{
    error::{Error, ErrorKind},
    failure::Failure,
    id::MessageId,
    message::Message,
};

/// Where a message's id is. The default is the first of the headers `id`, `ce_id` and `messageId`,
/// in any letter case.
///
/// A UUID or a ULID names a message everywhere. Any other id in a header, the key or the payload
/// names one only within its topic or, for a CloudEvent, within its source.
///
/// Parses from `default`, `header:NAME`, `key`, `json:/pointer`, `registry-json:/pointer`,
/// `cloudevent`, `content` or `position`.
#[derive(Clone, Default)]
pub struct IdSource(Source);

type Finder = dyn Fn(&Message) -> Result<Option<MessageId>, Failure> + Send + Sync;

#[derive(Clone, Default)]
enum Source {
    #[default]
    UsualHeaders,
    Header(String),
    Key,
    Json(String),
    RegistryJson(String),
    CloudEvent,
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

    /// The same in JSON behind a schema registry's five bytes. No registry is asked.
    pub fn registry_json(pointer: impl Into<String>) -> Self {
        Self(Source::RegistryJson(pointer.into()))
    }

    /// A CloudEvent's `source` and `id` together, in binary mode or as structured JSON.
    pub fn cloud_event() -> Self {
        Self(Source::CloudEvent)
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
            Ok(find(message).map(Into::into))
        })))
    }

    /// The same for a closure that can fail. The message is then set aside with that error.
    ///
    /// ```
    /// # use oncebox_inbox::IdSource;
    /// let source = IdSource::try_custom(|message| {
    ///     let (shop, number): (String, u64) = message.json()?;
    ///     Ok(format!("{shop}/{number}"))
    /// });
    /// ```
    pub fn try_custom<I: Into<MessageId>>(
        find: impl Fn(&Message) -> Result<I, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self(Source::Custom(Arc::new(move |message| {
            Ok(Some(find(message)?.into()))
        })))
    }

    /// How a consumer's report names it.
    pub(super) fn spelling(&self) -> String {
        match &self.0 {
            Source::UsualHeaders => "default".into(),
            Source::Header(name) => format!("header:{name}"),
            Source::Key => "key".into(),
            Source::Json(pointer) => format!("json:{pointer}"),
            Source::RegistryJson(pointer) => format!("registry-json:{pointer}"),
            Source::CloudEvent => "cloudevent".into(),
            Source::Content => "content".into(),
            Source::Position => "position".into(),
            Source::Custom(_) => "custom".into(),
        }
    }

    pub(crate) fn problem(&self) -> Option<String> {
        match &self.0 {
            Source::Header(name) if name.is_empty() => {
                Some("the id header's name is empty".to_owned())
            }
            Source::Json(pointer) | Source::RegistryJson(pointer)
                if !pointer.is_empty() && !pointer.starts_with('/') =>
            {
                Some(format!(
                    "{pointer:?} is not a JSON pointer: start it with '/', as in \"/order/id\""
                ))
            }
            _ => None,
        }
    }

    /// By its key or its content, a second delete of a key would be a duplicate of the first.
    pub(super) fn tells_deletes_apart(&self) -> bool {
        !matches!(self.0, Source::Key | Source::Content)
    }

    /// Any other source may find one id in messages of different types.
    pub(super) fn tells_types_apart(&self) -> bool {
        matches!(self.0, Source::UsualHeaders | Source::CloudEvent)
    }

    /// Whether it only reads a field, whose values other topics and sources may have too.
    pub(super) fn reads_a_field(&self) -> bool {
        self.reads_payload()
            || matches!(
                self.0,
                Source::UsualHeaders | Source::Header(_) | Source::Key
            )
    }

    pub(super) fn is_key(&self) -> bool {
        matches!(self.0, Source::Key)
    }

    pub(super) fn is_custom(&self) -> bool {
        matches!(self.0, Source::Custom(_))
    }

    /// The source of the CloudEvent whose id this source has found in `message`.
    pub(super) fn event_source(&self, message: &Message, id: &MessageId) -> Option<Vec<u8>> {
        let at_its_place = matches!(&self.0, Source::Json(pointer) if pointer == "/id");
        if !at_its_place && !cloud_event::is_announced(message) {
            return None;
        }
        let (source, its_id) = cloud_event::find(message).ok()?;
        (its_id == id.as_bytes()).then_some(source)
    }

    pub(crate) fn is_content(&self) -> bool {
        matches!(self.0, Source::Content)
    }

    pub(crate) fn reads_payload(&self) -> bool {
        matches!(self.0, Source::Json(_) | Source::RegistryJson(_))
    }

    /// What the source finds as text, or why it finds nothing. A message's type is read with this too.
    pub(crate) fn read(&self, message: &Message) -> Result<MessageId, NoId> {
        let or_missing = |found: Option<&[u8]>, absent: &str| match found {
            Some([]) => Err(NoId::Missing("it is empty".into())),
            Some(id) => Ok(id.into()),
            None => Err(NoId::Missing(absent.into())),
        };
        match &self.0 {
            Source::UsualHeaders => {
                let mut names = ["id", "ce_id", "messageId"].into_iter();
                let id = names.find_map(|name| header_in_any_case(message, name));
                or_missing(id, "each is missing or empty")
            }
            Source::Header(name) => match message.header(name) {
                None if header_in_any_case(message, name).is_some() => Err(NoId::Missing(
                    "the record spells that name in another letter case".into(),
                )),
                id => or_missing(id, "it is missing or null"),
            },
            Source::Key => or_missing(message.key(), "the record has no key"),
            Source::Json(pointer) => json::parse(message)
                .and_then(|root| json::scalar_at(root, pointer))
                .map(Into::into),
            Source::RegistryJson(pointer) => json::parse_behind_registry_bytes(message)
                .and_then(|root| json::scalar_at(root, pointer))
                .map(Into::into),
            Source::CloudEvent => {
                cloud_event::find(message).map(|(source, id)| Scope::Source(&source).qualify(&id))
            }
            Source::Content => {
                let topic = Some(message.topic().as_bytes());
                Ok((&hash_of(&[topic, message.key(), message.payload()])).into())
            }
            Source::Position => Ok(message.record.position_id()),
            Source::Custom(find) => {
                let failed =
                    |how: String| NoId::Failed(format!("the closure that finds ids {how}"));
                let id = catch_unwind(AssertUnwindSafe(|| find(message)))
                    .map_err(|_| failed("panicked".into()))?
                    .map_err(|failure| failed(format!("failed: {}", failure.into_error())))?;
                or_missing(id.as_ref().map(MessageId::as_bytes), "it is `None`")
            }
        }
    }

    /// The spelling of a source that would find what this one has missed.
    pub(crate) fn near(&self, message: &Message, sought: Sought) -> Option<String> {
        let (kind, root, pointer) = match &self.0 {
            Source::UsualHeaders | Source::CloudEvent => return sought.anywhere(message),
            Source::Header(name) => return sought.header(message, name),
            Source::Json(at) => ("json", json::parse(message), at),
            Source::RegistryJson(at) => (
                "registry-json",
                json::parse_behind_registry_bytes(message),
                at,
            ),
            _ => return None,
        };
        Some(format!("{kind}:{}", sought.pointer(root.ok()?, pointer)?))
    }

    pub(super) fn find(&self, message: &Message) -> Result<MessageId, Error> {
        self.read(message).map_err(|no_id| {
            let problem = match no_id {
                NoId::Failed(why) => return Error::new(ErrorKind::Rejected, why),
                NoId::Missing(why) if message.payload().is_none() => format!(
                    "no message id in {self:?}, since {why}: handle or skip tombstones with `tombstones`, or"
                ),
                NoId::Missing(why) => {
                    format!(
                        "no message id in {self:?}, since {why}: have the producer send one, or"
                    )
                }
                NoId::Unreadable(why) => format!("cannot read {self:?}, since {why}. Or"),
            };
            let near = self.near(message, Sought::Id).map(|source| {
                format!(". The record has a value for `{source}`: choose that if no two messages share one")
            });
            let problem = format!(
                "{problem} choose another `IdSource` (header:NAME, key, json:/pointer, cloudevent, \
                 content, position, or a closure), then retry{}",
                near.unwrap_or_default()
            );
            Error::new(ErrorKind::Rejected, problem)
        })
    }
}

impl fmt::Debug for IdSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::UsualHeaders => f.write_str("the headers id, ce_id or messageId"),
            Source::Header(name) => write!(f, "the header {name:?}"),
            Source::Key => f.write_str("the key"),
            Source::Json(pointer) => write!(f, "the JSON payload at {pointer:?}"),
            Source::RegistryJson(pointer) => write!(
                f,
                "the JSON behind a schema registry's bytes, at {pointer:?}"
            ),
            Source::CloudEvent => f.write_str("the CloudEvent's source and id"),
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
            (_, Some(("registry-json", pointer))) => Self::registry_json(pointer),
            ("default", _) => Self::default(),
            ("key", _) => Self::key(),
            ("cloudevent" | "cloudevents", _) => Self::cloud_event(),
            ("content", _) => Self::content(),
            ("position", _) => Self::position(),
            _ => {
                return Err(InvalidIdSource(
                    "use default, header:NAME, key, json:/pointer, registry-json:/pointer, cloudevent, content or position"
                        .to_owned(),
                ));
            }
        };
        source
            .problem()
            .map_or(Ok(source), |problem| Err(InvalidIdSource(problem)))
    }
}

/// Text that does not describe an [`IdSource`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidIdSource(String);
