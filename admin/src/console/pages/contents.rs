//! A record's headers and payload, as text whatever they hold.

use maud::{Markup, html};
use serde::{Deserialize, de::IgnoredAny};

use super::parts::{empty, head, long_value, value};
use crate::{
    console::{app::Visit, link::Link},
    listing::Contents,
    text::printable,
    words::{count, number},
};

/// More would only slow the browser down. The API has the whole payload.
const MOST_SHOWN: usize = 32 * 1024;
const HEADERS_SHOWN: usize = 100;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    Json,
    Text,
    Hex,
}

/// The headers and the payload are in the page only once a `format` is asked for.
pub(super) fn section(
    visit: &Visit,
    contents: &Contents,
    format: Option<Format>,
    here: &Link,
) -> Markup {
    if !visit.visitor.sees_payloads {
        let next = html! { "Whoever runs this console can turn them on." };
        return html! { section { h2 { "Headers and payload" } (empty("Payloads are turned off for you.", next)) } };
    }
    let formats = [
        (Format::Json, "json", "JSON"),
        (Format::Text, "text", "Text"),
        (Format::Hex, "hex", "Hex"),
    ];
    html! {
        section #payload {
            div.title {
                h2 { "Headers and payload" }
                @if contents.payload.is_some() || !contents.headers.is_empty() { nav.buttons aria-label="Show the payload as" {
                    @for (each, name, label) in formats {
                        a.button href={ (here.clone().with("payload", name)) "#payload" } aria-current=[(format == Some(each)).then_some("page")] { (label) }
                    }
                    @if format.is_some() { a.button href=(here) { "Hide" } }
                } }
            }
            @if format.is_some() && !contents.headers.is_empty() { (headers(contents)) }
            @match (&contents.payload, format) {
                (None, None) if !contents.headers.is_empty() => (empty("It has no payload, and its headers are hidden.", html! { "Choose a format to see them." })),
                (None, _) => (empty("It has no payload.", html! { "In a compacted topic, such a record deletes its key." })),
                (Some(bytes), None) => (empty("The payload is hidden.", html! { "Choose a format to see its " (count(bytes.len(), "byte")) " and " (count(contents.headers.len(), "header")) "." })),
                (Some(bytes), Some(format)) => (payload(bytes, format)),
            }
        }
    }
}

pub(super) fn headers(contents: &Contents) -> Markup {
    html! {
        table.card {
            (head(["Name", "Value"]))
            tbody { @for (name, text) in contents.headers.iter().take(HEADERS_SHOWN) {
                tr { td data-label="Name" { (value(Some(name))) } td data-label="Value" { (long_value(text.as_ref(), 1000)) } }
            } }
        }
        @if contents.headers.len() > HEADERS_SHOWN { p.muted { "These are the first of " (number(contents.headers.len())) "." } }
    }
}

pub(super) fn payload(bytes: &[u8], format: Format) -> Markup {
    let shown = &bytes[..bytes.len().min(MOST_SHOWN)];
    let not_json = serde_json::from_slice::<IgnoredAny>(bytes).err();
    html! {
        @if let Some(error) = not_json.as_ref().filter(|_| format == Format::Json) { p.muted { "It is not JSON (" (error) "), so here it is as text." } }
        pre.card.payload.hex[format == Format::Hex] tabindex="0" { @match format {
            Format::Json if not_json.is_none() => (lines(&indented(shown))),
            Format::Json | Format::Text => (lines(shown)),
            Format::Hex => (hex_dump(shown)),
        } }
        @if shown.len() < bytes.len() { p.muted { "These are the first " (number(shown.len())) " of its " (number(bytes.len())) " bytes. The API has them all." } }
    }
}

/// Printable, with its line breaks kept.
pub(super) fn lines(bytes: &[u8]) -> String {
    let lines: Vec<_> = bytes.split(|byte| *byte == b'\n').map(printable).collect();
    lines.join("\n")
}

/// Changes only the white space. Parsing would round large numbers, and reorder or drop fields.
fn indented(json: &[u8]) -> Vec<u8> {
    let (mut out, mut depth, mut in_string, mut is_escaped) = (Vec::new(), 0usize, false, false);
    let new_line = |out: &mut Vec<u8>, depth: usize| {
        out.extend([&b"\n"[..], &b"  ".repeat(depth.min(16))].concat())
    };
    for &byte in json {
        match byte {
            _ if in_string => {
                in_string = is_escaped || byte != b'"';
                is_escaped = !is_escaped && byte == b'\\';
                out.push(byte);
            }
            b' ' | b'\t' | b'\r' | b'\n' => {}
            b'{' | b'[' | b',' => {
                depth += usize::from(byte != b',');
                out.push(byte);
                new_line(&mut out, depth);
            }
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                out.truncate(out.trim_ascii_end().len());
                if !matches!(out.last(), Some(b'{' | b'[')) {
                    new_line(&mut out, depth);
                }
                out.push(byte);
            }
            b':' => out.extend(b": "),
            _ => {
                in_string = byte == b'"';
                out.push(byte);
            }
        }
    }
    out
}

fn hex_dump(bytes: &[u8]) -> String {
    let line = |(number, row): (usize, &[u8])| {
        let digits: String = row.iter().map(|byte| format!("{byte:02x} ")).collect();
        let text: String = row
            .iter()
            .map(|&byte| {
                if matches!(byte, b' '..=b'~') {
                    byte.into()
                } else {
                    '.'
                }
            })
            .collect();
        format!("{:04x}  {digits:48} {text}\n", number * 16)
    };
    bytes.chunks(16).enumerate().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_digits_its_order_and_its_strings() {
        let json = br#" {"z":0.10000000000000000001, "a":["x, \"{y}\\", {}],"z":[ ]}"#;
        let expected = r#"{
  "z": 0.10000000000000000001,
  "a": [
    "x, \"{y}\\",
    {}
  ],
  "z": []
}"#;
        assert_eq!(lines(&indented(json)), expected);
    }
}
