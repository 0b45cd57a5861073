//! The error of this crate.

use std::fmt;

use oncebox_core::DatabaseError;

/// Why an event was not staged, or a call about a timer failed.
#[derive(Debug)]
pub struct Error(Cause);

#[derive(Debug)]
enum Cause {
    InvalidEvent(String),
    /// With what was being done.
    Database(DatabaseError, &'static str),
}

/// What an [`Error`] means for the caller's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The event or timer was refused before any SQL ran. The transaction can go on.
    InvalidEvent,
    /// oncebox's schema is missing or too old. The transaction has failed.
    Schema,
    /// The statement failed for another reason, and the transaction with it.
    Database,
}

impl Error {
    /// What this means for the caller's transaction.
    pub fn kind(&self) -> ErrorKind {
        match &self.0 {
            Cause::InvalidEvent(_) => ErrorKind::InvalidEvent,
            Cause::Database(error, _) if error.is_wrong_schema() => ErrorKind::Schema,
            Cause::Database(..) => ErrorKind::Database,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self(Cause::InvalidEvent(message.into()))
    }

    pub(crate) fn database(action: &'static str, error: DatabaseError) -> Self {
        Self(Cause::Database(error, action))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::InvalidEvent(message) => f.write_str(message),
            Cause::Database(error, action) => write!(f, "cannot {action}: {error}"),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.0 {
            Cause::InvalidEvent(_) => None,
            Cause::Database(error, _) => Some(error),
        }
    }
}
