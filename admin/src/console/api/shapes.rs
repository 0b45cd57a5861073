//! What the answers of the API share.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::listing::Page;

/// An array, as the command prints it. A header says what the command would say on standard error.
pub(super) fn list<T: Serialize>(page: Page<T>) -> Response {
    ([("oncebox-more", page.more.to_string())], Json(page.items)).into_response()
}

/// An event or a message, with its headers and payload only if they are wanted.
pub(super) fn details(details: impl Serialize, with_contents: bool) -> Json<Value> {
    let mut details = json!(details);
    if let Some(fields) = details.as_object_mut().filter(|_| !with_contents) {
        fields.retain(|name, _| name != "headers" && name != "payload");
    }
    Json(details)
}
