//! Reads a request's key, and what must be equal in a true repeat.

use axum::{
    body::Bytes,
    extract::{FromRequest, OriginalUri, Request},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};

use oncebox_core::hash::hash_of;

const MAX_KEY_BYTES: usize = 255;

/// An axum extractor for a request with an `Idempotency-Key`, around the extractor of its body. Give the
/// key to [`Inbox::respond`](crate::Inbox::respond).
///
/// It answers 400 unless the request has one key of 1 to 255 bytes, and 413 if the body is over axum's
/// `DefaultBodyLimit`, which is 2 MB unless you set it. The inner extractor is `Bytes` unless you name one.
#[derive(Debug)]
pub struct Idempotent<T = Bytes>(pub IdempotencyKey, pub T);

/// A request's `Idempotency-Key`, with a hash of its method, path, query and body.
#[derive(Clone, Debug)]
pub struct IdempotencyKey {
    pub(super) key: Vec<u8>,
    pub(super) request_hash: [u8; 32],
}

impl<S: Send + Sync, T: FromRequest<S>> FromRequest<S> for Idempotent<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (parts, body) = request.into_parts();
        let key =
            key_of(&parts).map_err(|problem| (StatusCode::BAD_REQUEST, problem).into_response())?;
        let body = Bytes::from_request(Request::from_parts(parts.clone(), body), state).await;
        let body = body.map_err(IntoResponse::into_response)?;
        // A nested router sees only the end of the path.
        let uri = parts
            .extensions
            .get()
            .map_or(&parts.uri, |OriginalUri(uri)| uri);
        let target = uri
            .path_and_query()
            .map(|target| target.as_str().as_bytes());
        let request_hash = hash_of(&[Some(parts.method.as_str().as_bytes()), target, Some(&body)]);
        let inner = T::from_request(Request::from_parts(parts, body.into()), state).await;
        Ok(Self(
            IdempotencyKey { key, request_hash },
            inner.map_err(IntoResponse::into_response)?,
        ))
    }
}

fn key_of(request: &Parts) -> Result<Vec<u8>, &'static str> {
    let mut values = request.headers.get_all("idempotency-key").iter();
    let key = match (values.next().map(|value| value.as_bytes()), values.next()) {
        (None, _) => {
            return Err(
                "send an Idempotency-Key header, such as a new UUID, and the same again in each retry\n",
            );
        }
        (_, Some(_)) => return Err("send only one Idempotency-Key header\n"),
        // The IETF's draft puts it in quotes, and most clients do not.
        (Some([b'"', key @ .., b'"'] | key), None) => key,
    };
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(key.into()),
        _ => Err("the Idempotency-Key must have 1 to 255 bytes\n"),
    }
}
