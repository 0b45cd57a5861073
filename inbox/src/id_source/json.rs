//! Finds an id in a JSON payload. It walks raw values: parsed into floats, two long numbers could
//! become one id.

use std::collections::HashMap;

use oncebox_core::payload;
use serde_json::value::RawValue;

use super::lookup::NoId;
use crate::message::Message;

pub(super) fn parse(message: &Message) -> Result<&RawValue, NoId> {
    parse_bytes(payload_of(message)?)
}

pub(super) fn parse_behind_registry_bytes(message: &Message) -> Result<&RawValue, NoId> {
    parse_bytes(payload::behind_registry_bytes(payload_of(message)?).map_err(NoId::Unreadable)?)
}

fn payload_of(message: &Message) -> Result<&[u8], NoId> {
    let tombstone = || NoId::Missing("the message is a tombstone, which has no payload".into());
    message.payload().ok_or_else(tombstone)
}

fn parse_bytes(bytes: &[u8]) -> Result<&RawValue, NoId> {
    serde_json::from_slice(payload::without_mark(bytes)).map_err(|error| {
        // A syntax error quotes nothing.
        let broken = || format!("the payload is not JSON ({error}): have the producer send JSON");
        NoId::Unreadable(payload::why_not_json(bytes).unwrap_or_else(broken))
    })
}

/// The string or number at `pointer`.
pub(super) fn scalar_at(root: &RawValue, pointer: &str) -> Result<String, NoId> {
    let missing = |why: &str| Err(NoId::Missing(why.to_owned()));
    let Some(value) = walk(root, pointer) else {
        return Err(why_absent(root, pointer));
    };
    match value.get().as_bytes() {
        b"\"\"" => missing("the string there is empty"),
        [b'"', ..] => serde_json::from_str(value.get())
            .or_else(|_| missing("the string there has half of a surrogate pair")),
        [b'-' | b'0'..=b'9', ..] => Ok(value.get().to_owned()),
        [b'{', ..] => missing("there is an object, not a string or a number"),
        [b'[', ..] => missing("there is an array, not a string or a number"),
        b"null" => missing("the value there is null"),
        _ => missing("there is a boolean, not a string or a number"),
    }
}

fn why_absent(root: &RawValue, pointer: &str) -> NoId {
    let inner = serde_json::from_str::<String>(root.get());
    if inner.is_ok_and(|inner| inner.starts_with(['{', '['])) {
        let why =
            "the payload is a JSON string with JSON inside: have the producer encode it only once";
        return NoId::Unreadable(why.into());
    }
    let wrapped = format!("/payload{pointer}");
    if walk(root, "/schema").is_some() && walk(root, &wrapped).is_some() {
        return NoId::Unreadable(format!(
            "the payload is in Kafka Connect's envelope: use the pointer {wrapped:?}"
        ));
    }
    NoId::Missing("the payload has no such field".into())
}

pub(super) fn walk<'a>(mut value: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    for step in pointer.split('/').skip(1) {
        value = if value.get().starts_with('[') {
            *serde_json::from_str::<Vec<&RawValue>>(value.get())
                .ok()?
                .get(step.parse::<usize>().ok()?)?
        } else {
            let fields: HashMap<String, &RawValue> = serde_json::from_str(value.get()).ok()?;
            fields.get(&step.replace("~1", "/").replace("~0", "~"))?
        };
    }
    Some(value)
}
