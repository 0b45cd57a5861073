//! Which message led to an event. The inbox tells, and the outbox writes it down.

use crate::headers;

/// The message that an event follows from. Make one from a `&Message` of the inbox, or with
/// [`Cause::new`], and give it to `Event::caused_by`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    id: Vec<u8>,
    first: Vec<u8>,
    /// Finds the message among those of a batch.
    #[doc(hidden)]
    pub token: Option<usize>,
}

impl Cause {
    /// The start of a chain, such as an HTTP request with this idempotency key.
    pub fn new(id: impl AsRef<[u8]>) -> Self {
        Self::in_chain(id.as_ref(), None, None)
    }

    #[doc(hidden)]
    pub fn in_chain(id: &[u8], first: Option<&[u8]>, token: Option<usize>) -> Self {
        Self {
            id: id.into(),
            first: first.unwrap_or(id).into(),
            token,
        }
    }

    #[doc(hidden)]
    pub fn headers(&self) -> [(&str, &[u8]); 2] {
        [
            (headers::CAUSED_BY, &self.id),
            (headers::FIRST_CAUSE, &self.first),
        ]
    }
}
