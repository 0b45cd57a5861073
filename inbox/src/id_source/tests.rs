//! What each source finds, and what it says when it finds nothing.

use super::source::IdSource;
use crate::{error::ErrorKind, message::Message};

fn found(source: &str, message: &Message) -> Option<String> {
    source
        .parse::<IdSource>()
        .unwrap()
        .find(message)
        .ok()
        .map(|id| id.to_string())
}

#[test]
fn the_usual_headers_are_tried_in_order_and_in_any_case() {
    let id = |message: &Message| IdSource::default().find(message).unwrap().to_string();
    let message = Message::new("t", "")
        .with_header("MESSAGEID", "c")
        .with_header("id", "");
    assert_eq!(id(&message), "c");
    let message = message.with_header("ce_id", "b");
    assert_eq!(id(&message), "b");
    assert_eq!(id(&message.with_header("Id", "a")), "a");
}

#[test]
fn json_pointers_keep_every_digit_and_take_only_scalars() {
    let payload =
        r#" {"a/b": [{"n": 123456789012345678901234567890}, "x\u0079"], "z": null, "e": ""}"#;
    let message = Message::new("t", payload);
    assert_eq!(
        found("json:/a~1b/0/n", &message).unwrap(),
        "123456789012345678901234567890"
    );
    assert_eq!(found("json:/a~1b/1", &message).unwrap(), "xy");
    for nothing in [
        "json:/a~1b",
        "json:/a~1b/2",
        "json:/z",
        "json:/e",
        "json:/e/f",
        "json:/y",
    ] {
        assert_eq!(found(nothing, &message), None, "{nothing}");
    }
    assert_eq!(
        found("json:/a", &Message::new("t", "[".repeat(100_000))),
        None
    );
}

#[test]
fn content_covers_the_key_and_the_payload_but_not_the_headers() {
    let message = Message::new("t", "p").with_key("k");
    let id = found("content", &message);
    assert_eq!(
        found("content", &message.clone().with_header("sent", "again")),
        id
    );
    assert_ne!(found("content", &message.with_key("other")), id);
    assert_ne!(found("content", &Message::new("t", "q").with_key("k")), id);
}

#[test]
fn bad_descriptions_are_refused() {
    for text in ["", "id", "header:", "json:order.id", "key:x"] {
        assert!(text.parse::<IdSource>().is_err(), "{text}");
    }
}

fn binary(source: &str, id: &str) -> Message {
    Message::new("t", "")
        .with_header("ce_source", source)
        .with_header("ce_id", id)
}

#[test]
fn a_cloud_event_has_one_id_in_either_mode() {
    let payload = r#"{"specversion":"1.0","source":"\/shop","id":"1","data":{"id":"2"}}"#;
    let structured = Message::new("t", payload);
    for message in [
        binary("/shop", "1"),
        binary("/shop", "1")
            .with_header("id", "2")
            .with_header("content-type", "application/json"),
        structured.clone(),
        Message::new("t", format!("\u{feff}{payload}")),
        // The headers are left over from an event that this one was made from.
        structured
            .with_header("ce_source", "/other")
            .with_header("ce_id", "3")
            .with_header(
                "Content-Type",
                "Application/CloudEvents+JSON; charset=UTF-8",
            ),
    ] {
        assert_eq!(found("cloudevent", &message).unwrap(), "ce:5:/shop:1");
    }
}

#[test]
fn no_two_pairs_of_source_and_id_look_alike() {
    let parts = ["a", ":", "a:", ":a", "1:a", "a:1", "a:a", "1"];
    let pairs = parts
        .iter()
        .flat_map(|source| parts.map(|id| binary(source, id)));
    let ids: std::collections::HashSet<_> =
        pairs.map(|m| found("cloudevent", &m).unwrap()).collect();
    assert_eq!(ids.len(), parts.len() * parts.len());
}

#[test]
fn a_message_without_a_usable_id_is_told_the_true_cause() {
    let with = |payload: &[u8]| Message::new("t", payload);
    let typed = |content_type: &str| with(b"{}").with_header("content-type", content_type);
    for (source, message, cause) in [
        (
            "json:/id",
            with(b"\0\0\0\0\x07{\"id\":\"secret\"}"),
            "schema registry's five bytes",
        ),
        ("json:/id", with(b"\xff\xfe{\0}\0"), "UTF-16"),
        ("json:/id", with(b"\x1f\x8b\x08\0"), "gzip"),
        ("json:/id", with(b"id=secret"), "not JSON"),
        ("json:/id", with(br#""{\"id\":\"secret\"}""#), "only once"),
        (
            "json:/id",
            with(br#"{"schema":{},"payload":{"id":1}}"#),
            "\"/payload/id\"",
        ),
        ("json:/id", with(br#"{"id":null}"#), "null"),
        ("json:/id", with(br#"{"id":{"secret":1}}"#), "an object"),
        ("json:/id", with(br#"{"secret":1}"#), "no such field"),
        ("json:/id", Message::tombstone("t"), "tombstone"),
        (
            "header:id",
            with(b"").with_header("ID", "secret"),
            "letter case",
        ),
        ("header:id", with(b"").with_header("id", ""), "empty"),
        ("key", with(b""), "no key"),
        (
            "cloudevent",
            with(b"").with_header("ce_id", "1"),
            "ce_source is missing",
        ),
        (
            "cloudevent",
            with(br#"{"id":1,"source":"secret"}"#),
            "specversion",
        ),
        (
            "cloudevent",
            typed("application/cloudevents+json"),
            "\"/source\"",
        ),
        (
            "cloudevent",
            typed("application/cloudevents+avro"),
            "other than JSON",
        ),
        (
            "cloudevent",
            typed("application/cloudevents-batch+json"),
            "batch",
        ),
    ] {
        let error = source
            .parse::<IdSource>()
            .unwrap()
            .find(&message)
            .unwrap_err();
        let text = error.to_string();
        assert!(
            text.contains(cause) && !text.contains("secret"),
            "{cause}: {text}"
        );
        assert_eq!(error.kind(), ErrorKind::Rejected);
    }
    assert_eq!(
        found("json:/id", &with(b"\xef\xbb\xbf{\"id\":1}")).unwrap(),
        "1"
    );
}
