//! Addresses within the console.
//!
//! Every page lies directly under the console's root, and every link is relative. So the console works
//! under any path, also one that a proxy strips.

use std::fmt::{self, Display};

use crate::text::printable;

#[derive(Clone)]
pub(super) struct Link {
    page: &'static str,
    pairs: Vec<(String, String)>,
}

impl Link {
    pub(super) fn to(page: &'static str) -> Self {
        let pairs = Vec::new();
        Self { page, pairs }
    }

    /// Where a form posts to have an action counted.
    pub(super) fn count(action: &str) -> Self {
        Self::to("count").with("do", action)
    }

    pub(super) fn consumer(name: &str) -> Self {
        Self::to("consumer").with("name", name)
    }

    /// A consumer's failures, or the outbox's.
    pub(super) fn failures(consumer: Option<&str>) -> Self {
        match consumer {
            Some(consumer) => Self::to("failures").with("consumer", consumer),
            None => Self::to("failures").with("outbox", true),
        }
    }

    /// Sets a parameter, in place of any of that name.
    pub(super) fn with(self, name: &str, value: impl Display) -> Self {
        self.with_some(name, Some(value))
    }

    /// Sets a parameter, or with `None` removes it.
    pub(super) fn with_some(mut self, name: &str, value: Option<impl Display>) -> Self {
        self.pairs.retain(|(other, _)| other != name);
        self.pairs
            .extend(value.map(|value| (name.to_owned(), value.to_string())));
        self
    }

    pub(super) fn with_flag(self, name: &str, is_set: bool) -> Self {
        self.with_some(name, is_set.then_some(true))
    }

    /// Bytes that would not come back unchanged from a text field go in `NAME_hex`.
    pub(super) fn with_bytes(self, name: &str, bytes: Option<&[u8]>) -> Self {
        let text = bytes.and_then(as_typed);
        let hex = bytes.filter(|_| text.is_none()).map(hex::encode);
        self.with_some(name, text)
            .with_some(&format!("{name}_hex"), hex)
    }
}

/// The text that someone would type for these bytes, if they can be typed.
pub(super) fn as_typed(bytes: &[u8]) -> Option<String> {
    Some(printable(bytes)).filter(|text| !text.is_empty() && text.as_bytes() == bytes)
}

impl Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.pairs)
            .finish();
        let mark = if query.is_empty() { "" } else { "?" };
        write!(f, "{}{mark}{query}", self.page)
    }
}
