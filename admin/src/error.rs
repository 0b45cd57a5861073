//! The crate's one error type.

use std::fmt;

use oncebox_core::DatabaseError;
use serde::Serialize;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The message names the cause and, if there is one, the fix.
#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Where to look for the cause of an [`Error`].
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or credential for reaching a server is wrong. Trying again will not mend it.
    Settings,
    /// oncebox's tables are missing, damaged, or at a version that this release cannot use.
    Schema,
    /// Postgres is unreachable, or failed a statement.
    Postgres,
    /// Kafka is unreachable, or failed a request.
    Kafka,
    /// The event, message, gap or topic that the call names is not there. Nothing was changed.
    NotFound,
    /// The call's arguments cannot be used. Nothing was changed.
    Invalid,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    pub(crate) fn kafka(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Kafka, message)
    }

    pub(crate) fn not_found(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Where to look for the cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

#[doc(hidden)]
impl From<oncebox_connect::Error> for Error {
    fn from(error: oncebox_connect::Error) -> Self {
        let kind = match error.kind() {
            oncebox_connect::ErrorKind::Settings => ErrorKind::Settings,
            oncebox_connect::ErrorKind::Postgres => ErrorKind::Postgres,
            _ => ErrorKind::Kafka,
        };
        Self::new(kind, error)
    }
}

#[doc(hidden)]
impl From<DatabaseError> for Error {
    fn from(error: DatabaseError) -> Self {
        let kind = match error.sqlstate() {
            _ if error.is_wrong_schema() => ErrorKind::Schema,
            // Text that the database cannot hold, such as a NUL.
            Some("22021" | "22P05") => ErrorKind::Invalid,
            _ => ErrorKind::Postgres,
        };
        Self::new(kind, error)
    }
}

#[doc(hidden)]
impl From<oncebox_inbox::Error> for Error {
    fn from(error: oncebox_inbox::Error) -> Self {
        match error.kind() {
            oncebox_inbox::ErrorKind::Invalid => Self::invalid(error),
            _ => Self::new(ErrorKind::Postgres, error),
        }
    }
}

#[doc(hidden)]
impl From<oncebox_migrations::Error> for Error {
    fn from(error: oncebox_migrations::Error) -> Self {
        Self::new(ErrorKind::Postgres, error)
    }
}
