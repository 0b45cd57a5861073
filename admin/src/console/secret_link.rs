//! A way in for a console that has no login. Loopback is open to every user of the machine.

use std::{fmt, net::SocketAddr};

use axum::http::{HeaderValue, header, request::Parts, uri::Authority};
use uuid::Uuid;

const PARAMETER: &str = "token";

/// An address with a random secret. Give it to [`Console::only_for`](super::Console::only_for), and
/// print it for whoever started the program.
#[derive(Clone)]
pub struct SecretLink {
    address: SocketAddr,
    secret: String,
}

impl SecretLink {
    /// For a console that is served at the root of `address`.
    pub fn new(address: SocketAddr) -> Self {
        let secret = Uuid::new_v4().simple().to_string();
        Self { address, secret }
    }

    /// Takes the secret out of the request's address, so that no page repeats it. If it was right,
    /// returns the cookie that stands in for it from now on.
    pub(super) fn redeem(&self, request: &mut Parts, host: &Authority) -> Option<HeaderValue> {
        let pairs = request.uri.query()?.split('&');
        let (given, others): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| value_of(PARAMETER, pair).is_some());
        let is_right = self.is(value_of(PARAMETER, given.last()?)?);
        let mut uri = request.uri.clone().into_parts();
        let address = format!("{}?{}", request.uri.path(), others.join("&"));
        uri.path_and_query = address.trim_end_matches('?').parse().ok();
        request.uri = uri.try_into().ok()?;
        let (name, secret) = (cookie_name(host), &self.secret);
        let cookie = format!("{name}={secret}; Path=/; HttpOnly; SameSite=Lax");
        cookie.parse().ok().filter(|_| is_right)
    }

    /// Whether the request has the secret in its cookie, or as a bearer token.
    pub(super) fn admits(&self, request: &Parts, host: &Authority) -> bool {
        let texts = |name| {
            let values = request.headers.get_all(name).into_iter();
            values.map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let name = cookie_name(host);
        let has_cookie = texts(header::COOKIE).any(|cookies| {
            let mut given = cookies.split(';').filter_map(|c| value_of(&name, c.trim()));
            given.any(|given| self.is(given))
        });
        has_cookie
            || texts(header::AUTHORIZATION).any(|text| {
                text.split_once(' ').is_some_and(|(scheme, given)| {
                    scheme.eq_ignore_ascii_case("bearer") && self.is(given)
                })
            })
    }

    fn is(&self, given: &str) -> bool {
        given.len() == self.secret.len()
            && openssl::memcmp::eq(given.as_bytes(), self.secret.as_bytes())
    }
}

/// A browser shares a host's cookies among its ports. The port is the browser's, which a tunnel may change.
fn cookie_name(host: &Authority) -> String {
    format!("oncebox-{}", host.port_u16().unwrap_or(80))
}

fn value_of<'a>(name: &str, pair: &'a str) -> Option<&'a str> {
    pair.strip_prefix(name)?.strip_prefix('=')
}

impl fmt::Display for SecretLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}/?{PARAMETER}={}", self.address, self.secret)
    }
}

impl fmt::Debug for SecretLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretLink")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
