//! A failed statement, whichever driver ran it.

use std::{error::Error, fmt};

use crate::{schema::Schema, sqlstate::SqlClass};

/// A database call that failed. The driver's own error is its [`source`](Error::source).
#[derive(thiserror::Error)]
#[error("{message}")]
pub struct DatabaseError {
    message: String,
    sqlstate: Option<String>,
    wrong_schema: bool,
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl DatabaseError {
    /// The five-character code that Postgres answered with, if it answered.
    pub fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }

    /// What that code means.
    #[doc(hidden)]
    pub fn class(&self) -> Option<SqlClass> {
        self.sqlstate().map(SqlClass::of)
    }

    /// Whether oncebox's schema is missing, or at a version that this release cannot use.
    #[doc(hidden)]
    pub fn is_wrong_schema(&self) -> bool {
        self.wrong_schema
    }

    /// Adds the fix for a missing schema or grant.
    pub(crate) fn in_schema(mut self, schema: &Schema) -> Self {
        let advice = match self.class() {
            Some(SqlClass::Missing) => {
                self.wrong_schema = true;
                let command = schema.command("migrate");
                format!("schema \"{schema}\" is missing or too old, so run `{command}`")
            }
            Some(SqlClass::NoPrivilege) => {
                let command = schema.command("sql --grants");
                format!("`{command}` prints the grants that this role needs")
            }
            _ => return self,
        };
        self.message = format!("{}: {advice}", self.message);
        self
    }

    pub(crate) fn wrong_version(message: String) -> Self {
        Self {
            message,
            sqlstate: None,
            wrong_schema: true,
            source: None,
        }
    }
}

impl From<tokio_postgres::Error> for DatabaseError {
    fn from(error: tokio_postgres::Error) -> Self {
        // The server's DETAIL is left out: it quotes rows, and so payloads.
        let message = match (error.as_db_error(), error.source()) {
            (Some(server), _) => server.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        Self {
            message,
            sqlstate: error.code().map(|code| code.code().to_owned()),
            wrong_schema: false,
            source: Some(error.into()),
        }
    }
}

#[cfg(feature = "sqlx")]
impl From<sqlx::Error> for DatabaseError {
    fn from(error: sqlx::Error) -> Self {
        let server = error.as_database_error();
        Self {
            message: server.map_or_else(|| error.to_string(), |e| e.message().to_owned()),
            sqlstate: server.and_then(|e| e.code()).map(Into::into),
            wrong_schema: false,
            source: Some(error.into()),
        }
    }
}

/// Leaves out the driver's error, whose DETAIL can quote a row.
impl fmt::Debug for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseError")
            .field("message", &self.message)
            .field("sqlstate", &self.sqlstate)
            .finish_non_exhaustive()
    }
}
