//! What the sources of ids have in common.

use crate::{id::MessageId, message::Message};

/// Why a source found no id.
pub(crate) enum NoId {
    /// There is none where it looked.
    Missing(String),
    /// There may be one, in a form that it cannot read. The text includes the fix.
    Unreadable(String),
    /// The user's closure panicked or returned an error. The text says which.
    Failed(String),
}

/// Where an id is unique, if that is not everywhere.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Topic(&'a str),
    /// A CloudEvent's.
    Source(&'a [u8]),
}

impl Scope<'_> {
    /// The length tells where the scope ends, whatever either holds. Stored ids depend on this.
    pub(super) fn qualify(self, id: &[u8]) -> MessageId {
        let (kind, name) = match self {
            Self::Topic(topic) => ("topic", topic.as_bytes()),
            Self::Source(source) => ("ce", source),
        };
        let prefix = format!("{kind}:{}:", name.len());
        [prefix.as_bytes(), name, b":", id].concat().into()
    }
}

/// The value of the last such header, unless that is null or empty.
pub(super) fn header_in_any_case<'a>(message: &'a Message, wanted: &str) -> Option<&'a [u8]> {
    let named = message
        .headers()
        .filter(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()));
    named.last()?.1.filter(|value| !value.is_empty())
}
