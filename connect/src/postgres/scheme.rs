//! The schemes that platforms and libraries put on a database's URL.

use std::fmt;

/// Names for Postgres itself, for one of its drivers, or for an extension that it runs.
const POSTGRES: &[&str] = &[
    "asyncpg",
    "ecto",
    "pg",
    "pgsql",
    "pgx",
    "pgx4",
    "pgx5",
    "postgis",
    "postgres",
    "postgresql",
    "psql",
    "psycopg",
    "timescale",
    "timescaledb",
    "timescalegis",
];

/// Words that Java's libraries put before the product, each with a colon.
const WRAPPERS: &[&str] = &[
    "aws-wrapper",
    "jdbc",
    "otel",
    "p6spy",
    "pool",
    "r2dbc",
    "vertx-reactive",
];

/// Schemes that come without `//`. Any other word before a colon could be a user's name.
const WITHOUT_SLASHES: &[&str] = &["dbi", "file", "mysql", "odbc", "sqlite", "sqlite3"];

/// The scheme of a URL that leads to Postgres.
pub(super) struct Scheme<'a>(&'a str);

impl<'a> Scheme<'a> {
    /// The scheme and what follows its `://`. `None` if `text` is no URL.
    pub(super) fn split(text: &'a str) -> Result<Option<(Self, &'a str)>, String> {
        let mut unwrapped = text;
        while let Some((word, rest)) = unwrapped.split_once(':')
            && is_one_of(WRAPPERS, word)
            && !rest.starts_with("//")
        {
            unwrapped = rest;
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-_.".contains(c);
        let Some((product, rest)) = unwrapped.split_once(':') else {
            return Ok(None);
        };
        if product.is_empty() || !product.chars().all(is_plain) {
            return Ok(None);
        }
        let scheme = Self(&text[..text.len() - rest.len() - 1]);
        // SQLAlchemy names its driver after a plus sign.
        let is_postgres = is_one_of(POSTGRES, product.split('+').next().unwrap_or(product));
        let is_jdbc_without_host = scheme.is_jdbc() && !rest.contains("://");
        match rest.strip_prefix("//") {
            Some(_) if scheme.has("ssh") => Err(format!(
                "has the scheme {scheme}, and oncebox opens no SSH tunnel"
            )),
            Some(rest) if is_postgres => Ok(Some((scheme, rest))),
            Some(_) => Err(format!(
                "is a URL of another scheme, {scheme}, and oncebox needs a direct connection to Postgres"
            )),
            // PDO's `pgsql:host=...;`, which the other form's errors describe better.
            None if is_postgres && rest.contains(';') && !is_jdbc_without_host => Ok(None),
            None if is_postgres || is_jdbc_without_host || is_one_of(WITHOUT_SLASHES, product) => {
                Err(format!(
                    "starts with `{}:`, but is no URL of a Postgres server",
                    scheme.0
                ))
            }
            None => Ok(None),
        }
    }

    pub(super) fn is_jdbc(&self) -> bool {
        self.has("jdbc")
    }

    /// Whether `ssl=true` makes this scheme's own clients check the server's certificate.
    pub(super) fn verifies_by_default(&self) -> bool {
        ["jdbc", "r2dbc", "ecto"].iter().any(|word| self.has(word))
    }

    pub(super) fn wants_tls(&self) -> bool {
        self.has("ssl") || self.has("tls")
    }

    fn has(&self, word: &str) -> bool {
        let mut words = self.0.split([':', '+']);
        words.any(|own| own.eq_ignore_ascii_case(word))
    }
}

fn is_one_of(list: &[&str], word: &str) -> bool {
    list.iter().any(|entry| entry.eq_ignore_ascii_case(word))
}

impl fmt::Display for Scheme<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}://`", self.0)
    }
}
