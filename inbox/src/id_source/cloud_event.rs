//! A CloudEvent's source and id, as the Kafka binding carries them in either mode.

use super::{
    json,
    lookup::{NoId, header_in_any_case},
};
use crate::message::Message;

/// Its source and its id.
pub(super) fn find(message: &Message) -> Result<(Vec<u8>, Vec<u8>), NoId> {
    let header = |name| header_in_any_case(message, name);
    let format = format_in(header("content-type"));
    let missing = |why: &str| Err(NoId::Missing(why.to_owned()));
    match (format.as_deref(), header("ce_source"), header("ce_id")) {
        (Some(format), ..) if format.starts_with(b"-batch") => Err(NoId::Unreadable(
            "the record is a batch of CloudEvents: have the producer send each on its own".into(),
        )),
        (Some(format), ..) if format.starts_with(b"+json") => structured(message),
        (_, Some(source), Some(id)) => Ok((source.into(), id.into())),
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

/// Whether a header says that it is a CloudEvent.
pub(super) fn is_announced(message: &Message) -> bool {
    let header = |name| header_in_any_case(message, name);
    header("ce_source").is_some() || format_in(header("content-type")).is_some()
}

fn format_in(content_type: Option<&[u8]>) -> Option<Vec<u8>> {
    let content_type = content_type?.trim_ascii().to_ascii_lowercase();
    Some(
        content_type
            .strip_prefix(b"application/cloudevents")?
            .into(),
    )
}

fn structured(message: &Message) -> Result<(Vec<u8>, Vec<u8>), NoId> {
    let root = json::parse(message)?;
    let attribute = |pointer| {
        json::scalar_at(root, pointer).map_err(|no_id| match no_id {
            NoId::Missing(why) => NoId::Missing(format!("at {pointer:?}, {why}")),
            other => other,
        })
    };
    Ok((attribute("/source")?.into(), attribute("/id")?.into()))
}
