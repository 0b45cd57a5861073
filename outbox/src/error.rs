//! The error of this crate.

use oncebox_core::DatabaseError;

/// Why an event was not staged, or a call about a timer failed.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    InvalidEvent(String),
    /// With what was being done.
    #[error("cannot {1}: {0}")]
    Database(#[source] DatabaseError, &'static str),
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
