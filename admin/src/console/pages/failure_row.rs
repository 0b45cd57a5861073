//! One row in the list of failures.

use std::time::SystemTime;

use maud::{Markup, html};

use super::parts::{ago, badge, value};
use crate::{
    console::{concerns::Tone, link::Link},
    failed::{
        event::FailedEvent,
        message::{MessageState, SetAsideSummary},
    },
    listing::Page,
    words::{number, shortened},
};

/// An event or a message, as the list shows it.
pub(super) struct Row {
    /// `None` for a whole topic.
    id: Option<String>,
    topic: String,
    key: Option<Vec<u8>>,
    since: SystemTime,
    error: String,
    reason: Option<String>,
    in_doubt: bool,
    waiting: u64,
}

impl Row {
    pub(super) fn draw(&self, consumer: Option<&String>, selectable: bool) -> Markup {
        let details = self.id.as_ref().map(|id| {
            Link::to("failure")
                .with_some("consumer", consumer)
                .with("id", id)
        });
        html! {
            tr {
                @if selectable { td.select {
                    @if let Some(id) = &self.id { input type="checkbox" name="ids" value=(id) aria-label={ "Select " (id) }; }
                } }
                td data-label="Key" { @match details {
                    Some(link) => a href=(link) { (value(self.key.as_ref())) },
                    None => a href="outbox" { "the whole topic" },
                } }
                td data-label="Topic" { (value(Some(&self.topic))) }
                td.text data-label="Error" { span {
                    @if self.in_doubt { (badge(Tone::Warning, "in doubt")) " " }
                    (shortened(&self.error, 300))
                    @if self.waiting > 0 { " " span.tag { (number(self.waiting)) " behind it" } }
                    @if let Some(reason) = &self.reason { br; small { "Discarded: " (shortened(reason, 300)) } }
                } }
                td.short data-label="Since" { (ago(self.since)) }
            }
        }
    }
}

pub(super) fn rows(page: Page<impl Into<Row>>) -> Page<Row> {
    Page {
        items: page.items.into_iter().map(Into::into).collect(),
        more: page.more,
    }
}

impl From<FailedEvent> for Row {
    fn from(event: FailedEvent) -> Self {
        Self {
            id: event.id.map(|id| id.to_string()),
            topic: event.topic,
            key: event.key,
            since: event.since,
            error: event.error,
            reason: event.reason,
            in_doubt: false,
            waiting: 0,
        }
    }
}

impl From<SetAsideSummary> for Row {
    fn from(message: SetAsideSummary) -> Self {
        Self {
            id: Some(message.id.to_string()),
            topic: message.topic,
            key: message.key,
            since: message.since,
            error: message.error,
            reason: message.reason,
            in_doubt: message.state == MessageState::InDoubt,
            waiting: message.waiting,
        }
    }
}
