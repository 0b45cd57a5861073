//! Signs that a string was meant for another client.
//!
//! Such a string can parse well, with its password inside a host or a name that messages then show.

use std::net::Ipv6Addr;

use crate::error::Error;

/// What other clients call a password, in lower case.
const PASSWORD_KEYS: &[&str] = &["pass", "passwd", "password", "psw", "pwd", "sslpassword"];

/// The other keys by which a string for ADO.NET, ODBC or PDO gives itself away, without their spaces.
const OTHER_KEYS: &[&str] = &[
    "database",
    "datasource",
    "dbname",
    "host",
    "port",
    "server",
    "sslmode",
    "uid",
    "user",
    "userid",
    "username",
];

/// Whether a semicolon comes before a well-known key.
pub(super) fn has_semicolons(text: &str) -> bool {
    let pairs = text.split(';').skip(1).filter_map(|p| p.split_once('='));
    pairs
        .map(|(key, _)| key.replace(char::is_whitespace, "").to_lowercase())
        .any(|key| PASSWORD_KEYS.contains(&&*key) || OTHER_KEYS.contains(&&*key))
}

/// Whether a URL was copied with the start of its line, as in `export DATABASE_URL=postgres://`.
pub(super) fn starts_with_variable(text: &str) -> bool {
    let Some((before, _)) = text.split_once("://") else {
        return false;
    };
    let name = before.split_once('=').map_or(before, |(name, _)| name);
    let name = name.trim_end();
    // No keyword of libpq has a space or a dot, and none ends like these.
    let endings = ["url", "uri", "dsn"];
    name.contains([' ', '.']) || endings.iter().any(|e| name.to_lowercase().ends_with(e))
}

/// Fails if a value holds more of a connection string than its own part.
pub(super) fn check(keyword: &str, value: &str) -> Result<(), Error> {
    let problem = match keyword {
        "password" | "sslpassword" => return Ok(()),
        "host" if !value.split(',').map(str::trim).all(is_host) => {
            "must be a host name, an address or the folder of a socket, with no user, port or password"
        }
        _ if names_a_password(value) => MORE_THAN_ITS_PART,
        "dbname" | "service" | "user" if runs_on(value) => MORE_THAN_ITS_PART,
        _ => return Ok(()),
    };
    Err(Error::settings(format!(
        "the Postgres parameter `{keyword}` {problem}"
    )))
}

const MORE_THAN_ITS_PART: &str = "seems to hold other parameters too. In a URL, start them with `?` \
    and join them with `&`; elsewhere, put spaces between them";

fn is_host(text: &str) -> bool {
    if text.starts_with('/') {
        return !runs_on(text);
    }
    let is_name = |text: &str| {
        text.chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
    };
    let (address, zone) = text.split_once('%').unwrap_or((text, ""));
    is_name(text) || address.parse::<Ipv6Addr>().is_ok() && is_name(zone)
}

fn names_a_password(value: &str) -> bool {
    let is_separator = |c: char| c.is_whitespace() || ";&?,#/'\"".contains(c);
    let mut before_each_equals = value.rsplit('=').skip(1);
    before_each_equals.any(|before| {
        let key = before.trim_end().rsplit(is_separator).next();
        key.is_some_and(|key| PASSWORD_KEYS.contains(&&*key.to_lowercase()))
    })
}

/// Whether a name goes on with a further parameter or line, or is a URL or the end of one.
fn runs_on(name: &str) -> bool {
    let is_separator = |c: char| c.is_whitespace() || ";&?#".contains(c);
    let has_pair = name
        .rsplit_once('=')
        .is_some_and(|(before, _)| before.contains(is_separator));
    let has_login = name
        .rsplit_once('@')
        .is_some_and(|(login, server)| login.contains(':') || server.contains(['/', ':']));
    has_pair || has_login || name.contains("://") || name.contains(char::is_control)
}
