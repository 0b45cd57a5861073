//! What all lists share: a page of items, and the contents of one.

use oncebox_core::{Row, headers};
use serde::{Serialize, Serializer};

use crate::{
    error::Result,
    text::{as_bytes, json_bytes},
};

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

    /// The same for rows, each of which `read` makes into an item.
    pub(crate) fn of_rows(rows: &[Row], limit: u32, read: fn(&Row) -> Result<T>) -> Result<Self> {
        Ok(Self::new(
            rows.iter().map(read).collect::<Result<_>>()?,
            limit,
        ))
    }
}

/// A record's headers and payload. `Debug` leaves both out, so that they stay out of logs.
#[derive(Clone, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Contents {
    /// Each name and value, in order.
    #[serde(serialize_with = "as_pairs")]
    #[cfg_attr(feature = "console", schema(value_type = Vec<Vec<Option<crate::text::Bytes>>>, required = false))]
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// `None` for a tombstone.
    #[serde(serialize_with = "as_bytes")]
    #[cfg_attr(feature = "console", schema(value_type = Option<crate::text::Bytes>))]
    pub payload: Option<Vec<u8>>,
}

impl Contents {
    /// From the columns `headers` and `payload`.
    pub(crate) fn from_row(row: &Row) -> Result<Self> {
        let stored = row.named::<Option<&[u8]>>("headers")?.unwrap_or_default();
        Ok(Self::new(
            headers::decode(stored).flatten(),
            row.named("payload")?,
        ))
    }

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
}

fn as_pairs<S: Serializer>(
    headers: &[(Vec<u8>, Option<Vec<u8>>)],
    to: S,
) -> Result<S::Ok, S::Error> {
    let pairs = headers.iter();
    to.collect_seq(pairs.map(|(name, value)| [Some(&name[..]), value.as_deref()].map(json_bytes)))
}

impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Contents").finish_non_exhaustive()
    }
}
