//! Where a message says what type it is.

use oncebox_core::headers;

use crate::{
    id_source::{IdSource, NoId, Sought},
    message::Message,
};

/// Where the messages of a topic name their type. The default is the header `type`, which
/// `Event::of` writes, or else CloudEvents' `ce_type`.
#[derive(Clone, Debug, Default)]
pub struct TypeSource(Source);

#[derive(Clone, Debug, Default)]
enum Source {
    #[default]
    UsualHeaders,
    /// A name is found as an id would be.
    Field(IdSource),
    Fixed(String),
}

impl TypeSource {
    /// The last header with exactly this name.
    pub fn header(name: impl Into<String>) -> Self {
        Self(Source::Field(IdSource::header(name)))
    }

    /// The string or number at a JSON pointer, such as `/event_type`.
    pub fn json(pointer: impl Into<String>) -> Self {
        Self(Source::Field(IdSource::json(pointer)))
    }

    /// The same in JSON behind a schema registry's five bytes.
    pub fn registry_json(pointer: impl Into<String>) -> Self {
        Self(Source::Field(IdSource::registry_json(pointer)))
    }

    /// Every message has the type of this name.
    pub fn fixed(name: impl Into<String>) -> Self {
        Self(Source::Fixed(name.into()))
    }

    pub(super) fn problem(&self) -> Option<String> {
        match &self.0 {
            Source::Field(source) => source.problem(),
            _ => None,
        }
    }

    pub(super) fn is_header(&self) -> bool {
        match &self.0 {
            Source::UsualHeaders => true,
            Source::Field(source) => !source.reads_payload(),
            Source::Fixed(_) => false,
        }
    }

    pub(super) fn fixed_name(&self) -> Option<&str> {
        match &self.0 {
            Source::Fixed(name) => Some(name),
            _ => None,
        }
    }

    pub(super) fn find(&self, message: &Message) -> Result<Vec<u8>, String> {
        let header = |name| message.header(name).filter(|value| !value.is_empty());
        let found = match &self.0 {
            Source::UsualHeaders => (header(headers::TYPE)
                .or_else(|| header("ce_type"))
                .map(Vec::from))
            .ok_or_else(|| "it has neither the header `type` nor `ce_type`".to_owned()),
            Source::Field(source) => source
                .read(message)
                .map(|name| name.as_bytes().into())
                .map_err(|none| match none {
                    NoId::Missing(why) | NoId::Unreadable(why) | NoId::Failed(why) => {
                        format!("in {source:?}, {why}")
                    }
                }),
            Source::Fixed(name) => Ok(name.clone().into_bytes()),
        };
        found.map_err(|why| {
            format!(
                "the message names no type: {why}. Send it with `Event::of`, or say where its type is with `type_of` and retry{}",
                self.near(message).unwrap_or_default()
            )
        })
    }

    /// Advice, if the record seems to have its type elsewhere.
    fn near(&self, message: &Message) -> Option<String> {
        let spelling = match &self.0 {
            Source::Field(source) => source.near(message, Sought::Type),
            _ => IdSource::default().near(message, Sought::Type),
        }?;
        let (kind, place) = spelling.split_once(':')?;
        let kind = kind.replace('-', "_");
        Some(format!(
            ". The record has a value for `TypeSource::{kind}({place:?})`"
        ))
    }
}
