//! A CloudEvent's source and id, as the Kafka binding carries them in either mode.

use super::{
    json,
    lookup::{NoId, header_in_any_case},
};
use crate::{id::MessageId, message::Message};

pub(super) fn find(message: &Message) -> Result<MessageId, NoId> {
    let header = |name| header_in_any_case(message, name);
    let content_type = header("content-type")
        .unwrap_or_default()
        .to_ascii_lowercase();
    let format = content_type
        .trim_ascii()
        .strip_prefix(b"application/cloudevents");
    let missing = |why: &str| Err(NoId::Missing(why.to_owned()));
    match (format, header("ce_source"), header("ce_id")) {
        (Some(format), ..) if format.starts_with(b"-batch") => Err(NoId::Unreadable(
            "the record is a batch of CloudEvents: have the producer send each on its own".into(),
        )),
        (Some(format), ..) if format.starts_with(b"+json") => structured(message),
        (_, Some(source), Some(id)) => Ok(joined(source, id)),
        (Some([b'+', ..]), ..) => Err(NoId::Unreadable(
            "the CloudEvent is in a format other than JSON: have the producer use JSON or binary mode"
                .into(),
        )),
        (None, Some(_), None) => missing("the header ce_id is missing or empty"),
        (None, None, Some(_)) => missing("the header ce_source is missing or empty"),
        (Some(_), ..) => structured(message),
        // Some producers leave out the content type.
        (None, None, None) => match json::parse(message) {
            Ok(root) if json::scalar_at(root, "/specversion").is_ok() => structured(message),
            Err(NoId::Unreadable(why)) => Err(NoId::Unreadable(format!(
                "the record has no headers ce_source and ce_id, and {why}"
            ))),
            _ => missing("the record has no headers ce_source and ce_id, and no JSON payload with a specversion"),
        },
    }
}

fn structured(message: &Message) -> Result<MessageId, NoId> {
    let root = json::parse(message)?;
    let attribute = |pointer| {
        json::scalar_at(root, pointer).map_err(|no_id| match no_id {
            NoId::Missing(why) => NoId::Missing(format!("at {pointer:?}, {why}")),
            other => other,
        })
    };
    Ok(joined(
        attribute("/source")?.as_bytes(),
        attribute("/id")?.as_bytes(),
    ))
}

/// The length tells where the source ends, whatever either holds. Stored ids depend on this.
fn joined(source: &[u8], id: &[u8]) -> MessageId {
    let prefix = format!("ce:{}:", source.len());
    [prefix.as_bytes(), source, b":", id].concat().into()
}
