//! A message's id, and the form in which it is stored.

use std::{borrow::Cow, fmt, ops::Range};

use sha2::{Digest, Sha256};
use uuid::{Uuid, Variant, Version};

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

/// Whether `id` is a UUID or a ULID, which no other message has anywhere.
pub(crate) fn is_unique(id: &[u8]) -> bool {
    uuid_in(id).is_some() || ulid_millis(id).is_some()
}

/// When a UUIDv7 or a ULID was made.
pub(crate) fn millis_in(id: &[u8]) -> Option<u64> {
    let v7 = uuid_in(id).filter(|uuid| uuid.get_version() == Some(Version::SortRand));
    (v7.map(|uuid| (uuid.as_u128() >> 80) as u64)).or_else(|| ulid_millis(id))
}

fn uuid_in(id: &[u8]) -> Option<Uuid> {
    let uuid = match id.len() {
        16 if str::from_utf8(id).is_err() => Uuid::from_slice(id).ok()?,
        32 => Uuid::try_parse_ascii(id).ok()?,
        _ => return Uuid::try_parse_ascii(id).ok(),
    };
    // Without hyphens, only these bits tell it from a padded counter.
    (uuid.get_variant() == Variant::RFC4122 && (1..=8).contains(&uuid.get_version_num()))
        .then_some(uuid)
}

fn ulid_millis(id: &[u8]) -> Option<u64> {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    /// The years 2004 to 2109. With the need for a letter, this rules out padded numbers.
    const PLAUSIBLE: Range<u64> = 1 << 40..1 << 42;
    if id.len() != 26 || id.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let value = id.iter().try_fold(0u128, |value, byte| {
        let digit = DIGITS.iter().position(|d| d.eq_ignore_ascii_case(byte))?;
        Some(value.checked_mul(32)? + digit as u128)
    })?;
    Some((value >> 80) as u64).filter(|millis| PLAUSIBLE.contains(millis))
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
    fn only_uuids_and_ulids_are_unique_everywhere() {
        let v7: Uuid = "01563e3a-b5d3-7676-8c61-efb99302bd5b".parse().unwrap();
        let spellings = [
            v7.to_string(),
            v7.to_string().to_uppercase(),
            v7.simple().to_string(),
            v7.urn().to_string(),
            "01ARZ3NDEKTSV4RRFFQ69G5FAV".to_owned(),
            "01arz3ndektsv4rrffq69g5fav".to_owned(),
        ];
        for id in spellings
            .iter()
            .map(String::as_bytes)
            .chain([&v7.as_bytes()[..]])
        {
            assert!(is_unique(id), "{}", id.escape_ascii());
            assert_eq!(millis_in(id), Some(1_469_922_850_259));
        }
        let v4 = Uuid::new_v4().to_string();
        assert!(is_unique(v4.as_bytes()) && millis_in(v4.as_bytes()).is_none());
        for id in [
            &b"1"[..],
            b"order-0000000001",
            &200u128.to_be_bytes(),
            b"00000000000000000000000000000001",
            b"01000000000000000000000001",
            b"0000000000000000000000000A",
            b"PAYMENT0000000000000000001",
        ] {
            assert!(!is_unique(id), "{}", id.escape_ascii());
        }
    }
}
