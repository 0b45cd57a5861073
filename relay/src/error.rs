//! The relay's one error type.

use std::fmt;

/// Why the relay could not do something. The message names the cause and, if there is one, the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    timeout: Option<Timeout>,
}

/// How a statement ran out of time.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Timeout {
    /// The server ended it, and it changed nothing.
    Statement,
    /// The server ended its wait for a lock, and it changed nothing.
    Lock,
    /// The relay stopped waiting. The statement may still commit.
    NoAnswer,
}

/// Where to look for the cause of an [`Error`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, credential or permission is wrong. Trying again will not mend it.
    Settings,
    /// oncebox's tables are missing, or at a version that this release cannot use.
    Schema,
    /// Postgres is unreachable, or failed a statement.
    Postgres,
    /// Kafka is unreachable, or failed a request.
    Kafka,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            timeout: None,
        }
    }

    pub(crate) fn after(mut self, timeout: Timeout) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Whether a statement outlasted `statement_timeout` or the relay's own deadline, so that a
    /// smaller one might succeed. A wait for a lock does not count.
    pub(crate) fn is_too_slow(&self) -> bool {
        matches!(self.timeout, Some(Timeout::Statement | Timeout::NoAnswer))
    }

    /// Whether the server ended a statement for its time, which says nothing against the connection.
    pub(crate) fn is_server_timeout(&self) -> bool {
        matches!(self.timeout, Some(Timeout::Statement | Timeout::Lock))
    }

    pub(crate) fn settings(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    pub(crate) fn kafka(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Kafka, message.to_string())
    }

    /// Where to look for the cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// For a column that cannot be read. The store explains a statement that failed.
impl From<oncebox_core::DatabaseError> for Error {
    fn from(error: oncebox_core::DatabaseError) -> Self {
        Self::new(ErrorKind::Postgres, error.to_string())
    }
}

impl From<oncebox_connect::Error> for Error {
    fn from(error: oncebox_connect::Error) -> Self {
        let kind = match error.kind() {
            oncebox_connect::ErrorKind::Postgres => ErrorKind::Postgres,
            oncebox_connect::ErrorKind::Settings => ErrorKind::Settings,
            _ => ErrorKind::Kafka,
        };
        Self::new(kind, error.to_string())
    }
}
