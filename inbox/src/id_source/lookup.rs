//! What the sources of ids have in common.

use crate::message::Message;

/// Why a source found no id.
pub(crate) enum NoId {
    /// There is none where it looked.
    Missing(String),
    /// There may be one, in a form that it cannot read. The text includes the fix.
    Unreadable(String),
    /// The user's closure did.
    Panicked,
}

/// The value of the last such header, unless that is null or empty.
pub(super) fn header_in_any_case<'a>(message: &'a Message, wanted: &str) -> Option<&'a [u8]> {
    let named = message
        .headers()
        .filter(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()));
    named.last()?.1.filter(|value| !value.is_empty())
}
