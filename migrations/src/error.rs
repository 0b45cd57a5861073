//! The error of this crate.

use std::fmt;

use oncebox_core::{DatabaseError, SqlClass};

/// Why the schema could not be migrated, or SQL for it could not be written.
#[derive(Debug)]
pub struct Error {
    message: String,
    source: Option<DatabaseError>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            source: None,
        }
    }
}

impl From<DatabaseError> for Error {
    fn from(error: DatabaseError) -> Self {
        let advice = match error.class() {
            Some(SqlClass::NoPrivilege) => {
                ": migrate as a role that owns the schema, or may create it"
            }
            Some(SqlClass::Exists) => {
                ": the schema holds other objects under oncebox's names, so choose another schema"
            }
            Some(SqlClass::LockTimeout) => {
                ": an open transaction is in the way, so run it again when that has ended"
            }
            _ => "",
        };
        Self {
            message: format!("cannot migrate: {error}{advice}"),
            source: Some(error),
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        DatabaseError::from(error).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // The message already quotes the database error, so go on to the driver's.
        self.source.as_ref()?.source()
    }
}
