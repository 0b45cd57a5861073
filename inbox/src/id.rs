//! A message's id, and the form in which it is stored.

use std::{borrow::Cow, fmt};

use sha2::{Digest, Sha256};
use uuid::Uuid;

/// Longer values are stored under a hash, since a B-tree entry has a size limit.
const MAX_VERBATIM_BYTES: usize = 64;

/// What makes two messages the same: text, a UUID, an integer or bytes, of any length.
///
/// A UUID or an integer is its text, so it equals the same id read from a header.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct MessageId(Vec<u8>);

impl MessageId {
    /// The id, whole.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// As the inbox's tables have it.
    #[doc(hidden)]
    pub fn stored(&self) -> Cow<'_, [u8]> {
        shortened(&self.0)
    }
}

/// `bytes` if short; otherwise a prefix and a hash, one byte longer than any short value.
pub(crate) fn shortened(bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.len() <= MAX_VERBATIM_BYTES {
        return Cow::Borrowed(bytes);
    }
    let hash = Sha256::digest(bytes);
    Cow::Owned([&bytes[..=MAX_VERBATIM_BYTES - hash.len()], &hash].concat())
}

/// A hash of several values, in which no two lists look alike. Stored ids depend on it.
pub(crate) fn hash_of(parts: &[Option<&[u8]>]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(
            part.map_or(u64::MAX, |bytes| bytes.len() as u64)
                .to_be_bytes(),
        );
        hash.update(part.unwrap_or_default());
    }
    hash.finalize().into()
}

macro_rules! from {
    ($convert:expr => $($source:ty),*) => {$(
        impl From<$source> for MessageId {
            fn from(id: $source) -> Self {
                Self($convert(id).into())
            }
        }
    )*};
}

from!(std::convert::identity => &str, String, &[u8], Vec<u8>);
from!(Clone::clone => &String, &Vec<u8>);
from!(text => Uuid, &Uuid, i32, u32, i64, u64);
from!(MessageId::as_bytes => &MessageId);

fn text(id: impl ToString) -> String {
    id.to_string()
}

impl<const N: usize> From<&[u8; N]> for MessageId {
    fn from(id: &[u8; N]) -> Self {
        Self(id.into())
    }
}

/// Text as it is. An id with control characters or invalid UTF-8 is escaped.
impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match str::from_utf8(&self.0) {
            Ok(text) if !text.contains(char::is_control) => f.write_str(text),
            _ => self.0.escape_ascii().fmt(f),
        }
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessageId({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_id_never_takes_the_stored_form_of_another() {
        let long = vec![b'x'; 5000];
        let stored = shortened(&long);
        assert_eq!(stored.len(), MAX_VERBATIM_BYTES + 1);
        assert_ne!(shortened(&stored), stored);
        assert_ne!(shortened(&long[1..]), stored);
    }

    #[test]
    fn hashed_lists_keep_their_boundaries_and_nulls() {
        assert_ne!(
            hash_of(&[Some(b"ab"), Some(b"c")]),
            hash_of(&[Some(b"a"), Some(b"bc")])
        );
        assert_ne!(hash_of(&[Some(b"")]), hash_of(&[None]));
    }
}
