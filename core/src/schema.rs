//! The name of the Postgres schema that holds the tables.

use std::{fmt, str::FromStr, sync::Arc};

const DEFAULT_NAME: &str = "oncebox";
/// Postgres silently cuts longer identifiers, which would make two names one.
const MAX_NAME_BYTES: usize = 63;

/// The Postgres schema that holds oncebox's tables: `oncebox` by default.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schema(Arc<str>);

impl Schema {
    /// Names a schema. The name is used as written, letter case included.
    ///
    /// # Errors
    /// Unless the name is 1 to 63 ASCII letters, digits, `_` or `-`, and not reserved by Postgres.
    pub fn new(name: &str) -> Result<Self, InvalidSchema> {
        // The name is pasted into function bodies, where no quoting is safe for every character.
        let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let fits = (1..=MAX_NAME_BYTES).contains(&name.len());
        if fits && name.chars().all(plain) && !name.starts_with("pg_") {
            Ok(Self(name.into()))
        } else {
            Err(InvalidSchema(name.chars().take(80).collect()))
        }
    }

    /// The name, unquoted.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// Replaces each `{schema}` in `sql` with the quoted name.
    #[doc(hidden)]
    pub fn render(&self, sql: &str) -> String {
        sql.replace("{schema}", &format!("\"{}\"", self.0))
    }

    /// An `oncebox` command line aimed at this schema, for use in advice.
    #[doc(hidden)]
    pub fn command(&self, arguments: &str) -> String {
        match self.name() {
            DEFAULT_NAME => format!("oncebox {arguments}"),
            name => format!("oncebox {arguments} --schema {name}"),
        }
    }
}

impl Default for Schema {
    fn default() -> Self {
        Self(DEFAULT_NAME.into())
    }
}

impl FromStr for Schema {
    type Err = InvalidSchema;

    fn from_str(name: &str) -> Result<Self, InvalidSchema> {
        Self::new(name)
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A name that [`Schema::new`] refuses.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{0:?} cannot name a schema: use 1 to {MAX_NAME_BYTES} ASCII letters, digits, '_' or '-', \
     not starting with \"pg_\""
)]
pub struct InvalidSchema(String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_escape_their_quotes_are_refused() {
        for name in [
            "",
            "a\"b",
            "a'b",
            "a$$b",
            "a.b",
            "a b",
            "pg_x",
            &"x".repeat(64),
        ] {
            assert!(Schema::new(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn names_are_quoted_and_keep_their_case() {
        let schema = Schema::new("Billing-1").unwrap();
        assert_eq!(schema.render("{schema}.outbox"), "\"Billing-1\".outbox");
        assert_eq!(
            schema.command("migrate"),
            "oncebox migrate --schema Billing-1"
        );
    }
}
