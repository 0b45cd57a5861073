//! What all lists share: a page of items, and the contents of one.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::text::json_bytes;

/// The start of a list.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// No more than the limit.
    pub items: Vec<T>,
    /// Whether the limit left some out.
    pub more: bool,
}

impl<T> Page<T> {
    /// `items` were asked for with a limit that was higher by one.
    pub(crate) fn new(mut items: Vec<T>, limit: u32) -> Self {
        let more = items.len() > limit as usize;
        items.truncate(limit as usize);
        Self { items, more }
    }
}

/// A record's headers and payload. `Debug` leaves both out, so that they stay out of logs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Contents {
    /// Each name and value, in order.
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// `None` for a tombstone.
    pub payload: Option<Vec<u8>>,
}

impl Contents {
    pub(crate) fn new<'a>(
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
        payload: Option<&[u8]>,
    ) -> Self {
        Self {
            headers: headers
                .map(|(name, value)| (name.into(), value.map(Vec::from)))
                .collect(),
            payload: payload.map(Vec::from),
        }
    }

    /// Writes one object, with our fields added to `whole`.
    pub(crate) fn serialize_with<S: Serializer>(
        &self,
        mut whole: Value,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        whole["headers"] = (self.headers.iter())
            .map(|(name, value)| json!([json_bytes(Some(name)), json_bytes(value.as_deref())]))
            .collect();
        whole["payload"] = json_bytes(self.payload.as_deref());
        whole.serialize(serializer)
    }
}

impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Contents").finish_non_exhaustive()
    }
}
