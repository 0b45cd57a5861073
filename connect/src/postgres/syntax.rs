//! The two forms of a connection string, URL and `key=value`, split into pairs.
//!
//! No message here quotes more than a scheme: a badly escaped password can end up in any other part.

use percent_encoding::percent_decode_str;

use super::{keywords::is_known, misreading, scheme::Scheme};
use crate::error::Error;

pub(super) type Pairs = Vec<(String, String)>;

const FORMS: &str =
    "Write postgres://USER:PASSWORD@HOST:PORT/DATABASE or `host=HOST user=USER dbname=DATABASE`";
const SEMICOLONS: &str = "has semicolons between its parameters, as for ADO.NET (Npgsql), ODBC or \
    PDO, and that form is not read";

pub(super) const ESCAPE_ADVICE: &str = "if the password has special characters, percent-encode \
    them in a URL (`/` as %2F, `@` as %40, `%` as %25), quote it in a key=value string, or pass \
    it in PGPASSWORD";

/// The pairs, and the scheme if it is a URL.
pub(super) fn parse(text: &str) -> Result<(Pairs, Option<Scheme<'_>>), Error> {
    // `docker run --env-file` keeps the quotes that a shell would have removed.
    let text = text.trim_start_matches('\u{feff}').trim();
    let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let text = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(text);

    if let Some((scheme, rest)) = Scheme::split(text).map_err(|problem| wrong_form(&problem))? {
        return Ok((url(&scheme, rest)?, Some(scheme)));
    }
    if misreading::starts_with_variable(text) {
        return Err(wrong_form(
            "starts with a command or a variable's name, such as `psql` or `DATABASE_URL=`: remove that",
        ));
    }
    match keywords(text) {
        Err(_) if misreading::has_semicolons(text) => Err(wrong_form(SEMICOLONS)),
        pairs => Ok((pairs?, None)),
    }
}

pub(super) fn wrong_form(problem: &str) -> Error {
    Error::settings(format!("the Postgres connection string {problem}. {FORMS}"))
}

fn invalid(problem: &str) -> Error {
    Error::settings(format!("{}; {ESCAPE_ADVICE}", wrong_form(problem)))
}

fn url(scheme: &Scheme<'_>, rest: &str) -> Result<Pairs, Error> {
    let (credentials, rest) = split_credentials(rest);
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    if database.contains('@') {
        return Err(invalid("has an `@` after a `/`"));
    }
    let servers: Vec<_> = servers.split(',').map(server).collect::<Result<_, _>>()?;
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.into_iter().unzip();

    let mut pairs = Pairs::new();
    for (key, value) in [
        ("password", password),
        ("user", user),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ] {
        if !value.is_empty() {
            pairs.push((key.to_owned(), decode(value)?));
        }
    }
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let Some((key, value)) = parameter.split_once('=') else {
            return Err(invalid("has a parameter without `=`"));
        };
        match (key, value) {
            // First in the list, so that an explicit `sslmode` wins.
            ("ssl", "true" | "1") if scheme.verifies_by_default() => {
                pairs.insert(0, ("sslmode".into(), "verify-full".into()))
            }
            ("ssl", "true" | "1") => pairs.insert(0, ("sslmode".into(), "require".into())),
            ("ssl", "false" | "0") => pairs.insert(0, ("sslmode".into(), "disable".into())),
            _ if scheme.is_jdbc() => pairs.push((decode(key)?, decode(&value.replace('+', " "))?)),
            _ => pairs.push((decode(key)?, decode(value)?)),
        }
    }
    Ok(pairs)
}

/// Splits at the `@` that ends the credentials. A password may hold a bare `@` or `?`, and so may
/// a parameter (`?user=me@server`).
fn split_credentials(text: &str) -> (&str, &str) {
    let authority = text.split('/').next().unwrap_or(text);
    let starts_query = |&at: &usize| {
        let parameter = authority[at + 1..].split_once('=');
        parameter.is_some_and(|(key, _)| is_known(key))
    };
    let mut marks = authority.match_indices('?').map(|(at, _)| at);
    let end = marks.find(starts_query).unwrap_or(authority.len());
    match authority[..end].rfind('@') {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => ("", text),
    }
}

fn server(text: &str) -> Result<(&str, &str), Error> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return Ok(text.split_once(':').unwrap_or((text, "")));
    };
    let without_port = || Some((bracketed.strip_suffix(']')?, ""));
    let parts = bracketed.split_once("]:").or_else(without_port);
    parts.ok_or_else(|| invalid("has an IPv6 address without its closing `]`"))
}

fn decode(text: &str) -> Result<String, Error> {
    let is_escape = |after: &str| {
        let digits = after.as_bytes().get(..2);
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    };
    if !text.split('%').skip(1).all(is_escape) {
        return Err(invalid("has a `%` that two hex digits do not follow"));
    }
    let decoded = percent_decode_str(text).decode_utf8();
    let decoded = decoded.map_err(|_| invalid("has percent-encoded bytes that are not UTF-8"))?;
    Ok(decoded.into_owned())
}

fn keywords(text: &str) -> Result<Pairs, Error> {
    let mut pairs = Pairs::new();
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        let pair = rest.split_once('=');
        let pair = pair.map(|(key, after)| (key.trim_ascii_end(), after.trim_ascii_start()));
        let Some((key, after)) = pair.filter(|(key, _)| !key.contains(char::is_whitespace)) else {
            return Err(invalid("has a word without `=`"));
        };
        let quoted = after.starts_with('\'');
        let (value, after) = keyword_value(after)?;
        // A semicolon can be part of a password, but not the end of a host.
        let ends_in_one = value.ends_with(';') && !key.to_lowercase().ends_with("password");
        if !quoted && (ends_in_one || misreading::has_semicolons(&value))
            || quoted && after.starts_with(';')
        {
            return Err(wrong_form(SEMICOLONS));
        }
        pairs.push((key.to_owned(), value));
        rest = after.trim_ascii_start();
    }
    Ok(pairs)
}

/// Reads one bare or single-quoted value, and returns the text after it too.
fn keyword_value(text: &str) -> Result<(String, &str), Error> {
    let quoted = text.starts_with('\'');
    let mut chars = text[usize::from(quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted => break,
            Some(c) if !quoted && c.is_ascii_whitespace() => break,
            Some(c) => value.push(c),
            None if quoted => return Err(invalid("has a quote that is never closed")),
            None => break,
        }
    }
    Ok((value, chars.as_str()))
}
