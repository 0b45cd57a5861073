//! What every request must pass, and the policies on every response.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, Uri, header, request::Parts, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    problem::{Problem, Result},
    secret_link::SecretLink,
    visitor::Visitor,
};

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const POLICIES: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, a browser would hide the origin of our own forms.
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

type Identify = dyn Fn(&Parts) -> Option<Visitor> + Send + Sync;

pub(super) struct Guard {
    pub(super) identify: Box<Identify>,
    pub(super) hosts: Vec<String>,
    pub(super) asks_for_password: bool,
    pub(super) link: Option<SecretLink>,
}

/// Lets a request through with its [`Visitor`], or refuses it.
pub(super) async fn admit(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut request, body) = request.into_parts();
    let host = guard.known_host(&request)?;
    let mut cookie = None;
    // They hold no data, and a refusal needs its style too.
    if !request.uri.path().starts_with("/assets/") {
        if let Some(link) = &guard.link {
            cookie = link.redeem(&mut request, &host);
            if cookie.is_none() && !link.admits(&request, &host) {
                return Err(Problem::forbidden(
                    "open the link that the console printed when it started: a program can send that \
                     link's token as a bearer token",
                ));
            }
        }
        let Some(visitor) = (guard.identify)(&request) else {
            return Ok(guard.refusal());
        };
        if !request.method.is_safe() {
            check_action(&request, &host, &visitor)?;
        }
        request.extensions.insert(visitor);
    }
    let mut response = next.run(Request::from_parts(request, body)).await;
    let cookie = cookie.map(|cookie| (header::SET_COOKIE, cookie));
    response.headers_mut().extend(cookie);
    Ok(response)
}

pub(super) async fn add_policies(mut response: Response) -> Response {
    for (name, value) in POLICIES {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

impl Guard {
    fn known_host(&self, request: &Parts) -> Result<Authority> {
        let in_header = || text(request, "host")?.parse().ok();
        let host: Option<Authority> = request.uri.authority().cloned().or_else(in_header);
        let known = self.hosts.iter().map(String::as_str).chain(LOOPBACK);
        let bare = |name: &str| name.trim_matches(['[', ']']).to_ascii_lowercase();
        let is_known = |host: &Authority| known.map(bare).any(|name| name == bare(host.host()));
        host.filter(is_known).ok_or_else(|| {
            Problem::forbidden(
                "the console does not answer to this host name: if it is right, add it with `--host`, \
                 or in a service with `Console::host`",
            )
        })
    }

    fn refusal(&self) -> Response {
        let problem = Problem::forbidden("you are not logged in, or may not read this console");
        let challenge = [(
            header::WWW_AUTHENTICATE,
            "Basic realm=\"oncebox\", charset=\"UTF-8\"",
        )];
        match self.asks_for_password {
            true => (challenge, problem.with_status(StatusCode::UNAUTHORIZED)).into_response(),
            false => problem.into_response(),
        }
    }
}

/// A browser says where a request comes from, and no page can forge that. A program says nothing, and
/// may use the API: no other site can have a browser send JSON, since we allow no preflight.
fn check_action(request: &Parts, host: &Authority, visitor: &Visitor) -> Result<()> {
    let is_ours = |origin: &str| {
        origin
            .parse::<Uri>()
            .is_ok_and(|uri| uri.authority() == Some(host))
    };
    let is_from_here = match (text(request, "sec-fetch-site"), text(request, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => is_ours(origin),
        (None, None) => request.uri.path().starts_with("/api/"),
    };
    if !is_from_here {
        return Err(Problem::forbidden(
            "this request did not come from the console's own pages, so nothing was changed: a program \
             can send JSON to the API",
        ));
    } else if !visitor.acts {
        return Err(Problem::forbidden(
            "the console is read-only for you: `oncebox console --allow-actions` turns actions on, and \
             in a service `Visitor::may_act` does",
        ));
    }
    Ok(())
}

/// A header that is not text counts as an empty one, and so as no header that we trust.
fn text<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    Some(request.headers.get(name)?.to_str().unwrap_or_default())
}
