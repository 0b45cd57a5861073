//! Addresses within the console.
//!
//! Every page lies directly under the console's root, and every link is relative. So the console works
//! under any path, also one that a proxy strips.

use std::fmt::{self, Display};

use axum::http::Uri;
use uuid::Uuid;

use super::fields::Fields;
use crate::text::printable;

#[derive(Clone)]
pub(super) struct Link {
    pub(super) page: String,
    pub(super) fields: Fields,
}

impl Link {
    pub(super) fn to(page: &str) -> Self {
        let (page, fields) = (page.to_owned(), Fields::default());
        Self { page, fields }
    }

    pub(super) fn of_request(uri: &Uri) -> Self {
        let page = uri
            .path()
            .rsplit('/')
            .next()
            .filter(|page| !page.is_empty());
        let fields = Fields::parse(&[uri.query().unwrap_or_default().as_bytes()]);
        Self::to(page.unwrap_or("overview")).and(&fields)
    }

    /// Reads what [`Display`] wrote. It takes only a page's name, so that it cannot lead off the console.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (page, query) = text.split_once('?').unwrap_or((text, ""));
        let is_page = !page.is_empty() && page.bytes().all(|byte| byte.is_ascii_lowercase());
        is_page.then(|| Self::to(page).and(&Fields::parse(&[query.as_bytes()])))
    }

    /// The page that led to this one's failure, timer or form.
    pub(super) fn back(&self) -> Self {
        let (from, consumer) = (self.fields.get("from"), self.fields.get("consumer"));
        from.as_deref()
            .and_then(Self::parse)
            .unwrap_or_else(|| match &*self.page {
                "failure" => Self::failures(consumer.as_deref()),
                "timer" => Self::to("timers"),
                _ => Self::consumer(&consumer.unwrap_or_default()),
            })
    }

    pub(super) fn rerun(consumer: &str, id: Uuid) -> Self {
        Self::to("rerun").with("consumer", consumer).with("id", id)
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

    pub(super) fn and(mut self, more: &Fields) -> Self {
        self.fields.0.extend_from_slice(&more.0);
        self
    }

    /// Sets a parameter, in place of any of that name.
    pub(super) fn with(self, name: &str, value: impl Display) -> Self {
        self.with_some(name, Some(value))
    }

    /// Sets a parameter, or with `None` removes it.
    pub(super) fn with_some(mut self, name: &str, value: Option<impl Display>) -> Self {
        self.fields.set(name, value.map(|value| value.to_string()));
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
        let query = self.fields.encoded();
        let mark = if query.is_empty() { "" } else { "?" };
        write!(f, "{}{mark}{query}", self.page)
    }
}
