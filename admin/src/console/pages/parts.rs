//! The small pieces that pages are made of.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use serde_json::Value;

use crate::{
    console::{
        app::Visit,
        concerns::Tone,
        link::{Link, as_typed},
    },
    consumers::status::ConsumerState,
    text::{age, printable, timestamp},
    words::{number, shortened},
};

/// Each tone has a shape of its own, so that none is told by its colour alone.
pub(super) fn icon(tone: Tone) -> Markup {
    let (shape, mark) = match tone {
        Tone::Good => ("M8 1a7 7 0 1 0 0 14A7 7 0 0 0 8 1z", "M5 8.3l2.1 2.1L11 6"),
        Tone::Plain => (
            "M4 1.5h8A2.5 2.5 0 0 1 14.5 4v8a2.5 2.5 0 0 1-2.5 2.5H4A2.5 2.5 0 0 1 1.5 12V4A2.5 2.5 0 0 1 4 1.5z",
            "M5.5 8h5",
        ),
        Tone::Warning => ("M8 .8l7.8 13.7H.2z", "M8 6.2v3.2M8 12v.1"),
        Tone::Bad => (
            "M5 1h6l4 4v6l-4 4H5l-4-4V5z",
            "M5.7 5.7l4.6 4.6M10.3 5.7l-4.6 4.6",
        ),
    };
    html! {
        svg.icon.(class(tone)) viewBox="0 0 16 16" aria-hidden="true" { path d=(shape) {} path.mark d=(mark) {} }
    }
}

pub(super) fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Plain => "plain",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    }
}

pub(super) fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(class(tone)) { (icon(tone)) (text.replace('_', " ")) } }
}

pub(super) fn state_badge(state: ConsumerState) -> Markup {
    badge(state.tone(), state.as_str())
}

pub(super) fn notice(tone: Tone, text: Markup) -> Markup {
    html! { div.notice.(class(tone)) { (icon(tone)) p { (text) } } }
}

/// What is missing, and what to do next.
pub(super) fn empty(what: &str, next: Markup) -> Markup {
    html! { div.empty { p { strong { (what) } } p { (next) } } }
}

/// A message of ours, whose commands stand between backticks.
pub(super) fn prose(text: &str) -> Markup {
    // The console has a box to tick where the command has a flag.
    let text = shortened(text, 2000)
        .replace(
            ": --new-event-ids gives",
            ": the box for new event ids gives",
        )
        .replace("add --repeat-effects", "tick the box that repeats effects");
    if text.matches('`').count() % 2 == 1 {
        return html! { (text) };
    }
    html! {
        @for (place, part) in text.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// A user's key, id or topic, cut to fit a row.
pub(super) fn value(bytes: Option<impl AsRef<[u8]>>) -> Markup {
    long_value(bytes, 80)
}

pub(super) fn long_value(bytes: Option<impl AsRef<[u8]>>, most: usize) -> Markup {
    match bytes.as_ref().map(AsRef::as_ref) {
        None => html! { span.muted { "none" } },
        Some([]) => html! { span.muted { "empty" } },
        Some(bytes) => html! { bdi.value { (shortened(bytes, most)) } },
    }
}

/// `3m 12s ago`, with the time itself on hovering.
pub(super) fn ago(time: SystemTime) -> Markup {
    let text = match time.elapsed() {
        Ok(past) => format!("{} ago", age(past.as_secs_f64())),
        Err(ahead) => format!("in {}", age(ahead.duration().as_secs_f64())),
    };
    html! { time datetime=(timestamp(time)) title=(timestamp(time)) { (text) } }
}

/// The time in UTC, and how long ago that is.
pub(super) fn when(time: SystemTime) -> Markup {
    html! { (timestamp(time).replace('T', " ").replace('Z', " UTC")) " " span.muted { "(" (ago(time)) ")" } }
}

pub(super) fn maybe(text: Option<String>) -> Markup {
    html! { @if let Some(text) = text { (text) } @else { span.muted { "–" } } }
}

/// Has an action counted. Nothing changes before it is confirmed on the next page.
pub(super) fn button(visit: &Visit, action: Link, label: &str) -> Markup {
    html! {
        @if visit.visitor.acts { form.inline method="post" action=(action.with("from", &visit.here)) { button { (label) } } }
    }
}

/// The head of a table. A name that starts with `#` is that of a column of numbers, and one with `-`
/// is only read aloud.
pub(super) fn head<'a>(columns: impl IntoIterator<Item = &'a str>) -> Markup {
    html! {
        thead { tr { @for name in columns {
            th.number[name.starts_with('#')] scope="col" {
                @match name.strip_prefix('-') {
                    Some(unseen) => span.unseen { (unseen) },
                    None => (name.trim_start_matches('#')),
                }
            }
        } } }
    }
}

/// A table with the columns of [`head`]. Each of `rows` is a `tr`.
pub(super) fn table<'a>(
    columns: impl IntoIterator<Item = &'a str>,
    rows: impl Iterator<Item = Markup>,
) -> Markup {
    html! { table.card { (head(columns)) tbody { @for row in rows { (row) } } } }
}

pub(super) fn checkbox(name: &str, label: &str, is_checked: bool) -> Markup {
    html! { label.check { input type="checkbox" name=(name) value="true" checked[is_checked]; (label) } }
}

pub(super) fn field(name: &str, label: &str, text: &Option<String>, example: &str) -> Markup {
    html! {
        label.field { span { (label) } input name=(name) value=[text] placeholder=(example) autocomplete="off" spellcheck="false"; }
    }
}

/// The conditions of an action, as a request or the history has them.
pub(super) fn conditions(selection: &Value) -> Markup {
    let is_given = |(_, value): &(&String, &Value)| {
        !value.is_null() && **value != false && value.as_array().is_none_or(|ids| !ids.is_empty())
    };
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    };
    html! {
        @for (name, given) in selection.as_object().into_iter().flatten().filter(is_given) {
            span.condition {
                span.muted { (printable(name).replace('_', " ")) } " "
                @match given {
                    Value::Bool(_) => {},
                    Value::Array(ids) if ids.len() > 3 => { (value(Some(text(&ids[0])))) " and " (number(ids.len() - 1)) " more" },
                    Value::Array(ids) => (long_value(Some(ids.iter().map(text).collect::<Vec<_>>().join(", ")), 200)),
                    other => (long_value(Some(text(other)), 2000)),
                }
            }
            " "
        }
    }
}

/// The trace of a key's events, or failing a key of one id, from a day before `since`.
pub(super) fn trace_link(
    topic: Option<&str>,
    key: Option<&[u8]>,
    id: Option<&[u8]>,
    since: SystemTime,
) -> Link {
    let since = since
        .checked_sub(Duration::from_secs(86_400))
        .unwrap_or(since);
    let link = Link::to("trace")
        .with_some("topic", topic)
        .with("since", timestamp(since));
    match (topic, key) {
        (Some(_), Some(_)) => link.with_bytes("key", key),
        (None, Some(key)) => link.with_some("q", as_typed(key)),
        (_, None) => link.with_bytes("id", id),
    }
}
