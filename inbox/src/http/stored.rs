//! A response as the inbox stores it: a list in the form of Kafka headers, which is the status, the
//! body and then the response's own headers, except those that carry a secret.

use axum::{
    body::to_bytes,
    http::{HeaderName, HeaderValue, StatusCode},
    response::Response,
};
use oncebox_core::headers;

use crate::error::{Error, ErrorKind};

const MAX_STORED_BYTES: usize = 1 << 20;
/// Whoever reads the table or a backup must not be able to log in with what they find.
const SECRET_NAMES: [&str; 12] = [
    "cookie",
    "authorization",
    "authentication",
    "auth-",
    "token",
    "secret",
    "password",
    "credential",
    "session",
    "jwt",
    "api-key",
    "apikey",
];

/// Returns the response too, since reading its body uses that up.
pub(super) async fn encode(response: Response) -> Result<(Response, Vec<u8>), Error> {
    let too_large = || {
        let problem = "the response is over 1 MiB or its body failed, so it cannot be stored, and nothing was \
                       committed: answer with a reference to the data instead";
        Error::new(ErrorKind::Handler, problem)
    };
    let (parts, body) = response.into_parts();
    let body = to_bytes(body, MAX_STORED_BYTES)
        .await
        .map_err(|_| too_large())?;
    let mut stored = Vec::new();
    headers::push(&mut stored, parts.status.as_str().as_bytes(), Some(&body));
    for (name, value) in parts
        .headers
        .iter()
        .filter(|(name, value)| !is_secret(name, value))
    {
        headers::push(
            &mut stored,
            name.as_str().as_bytes(),
            Some(value.as_bytes()),
        );
    }
    match stored.len() <= MAX_STORED_BYTES {
        true => Ok((Response::from_parts(parts, body.into()), stored)),
        false => Err(too_large()),
    }
}

fn is_secret(name: &HeaderName, value: &HeaderValue) -> bool {
    let name = format!("{}-", name.as_str().replace('_', "-"));
    let is_named_so = SECRET_NAMES.iter().any(|part| name.contains(part));
    value.is_sensitive() || is_named_so && name != "access-control-allow-credentials-"
}

pub(super) fn decode(stored: &[u8]) -> Option<Response> {
    let mut fields = headers::decode(stored);
    let (status, body) = fields.next()?.ok()?;
    let mut response = Response::new(body?.to_vec().into());
    *response.status_mut() = StatusCode::from_bytes(status).ok()?;
    for field in fields {
        let (name, value) = field.ok()?;
        response.headers_mut().append(
            HeaderName::from_bytes(name).ok()?,
            HeaderValue::from_bytes(value?).ok()?,
        );
    }
    Some(response)
}
