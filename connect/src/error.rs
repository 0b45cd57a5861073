//! The crate's one error type.

use std::fmt;

#[cfg(all(not(feature = "aws"), any(feature = "kafka", feature = "postgres")))]
pub(crate) const NEEDS_AWS: &str = "this build has no IAM login: turn on the cargo feature `aws`";

/// Why a server cannot be reached. The message names the cause and, if there is one, the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Where to look for the cause of an [`Error`].
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, credential or permission is wrong. Trying again will not mend it.
    Settings,
    /// Postgres is unreachable.
    Postgres,
    /// Kafka is unreachable, or failed a request.
    Kafka,
    /// Another producer took our transactional id.
    #[doc(hidden)]
    Fenced,
    /// Nobody waits for the result any more.
    #[doc(hidden)]
    Cancelled,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    #[cfg(any(feature = "kafka", feature = "postgres"))]
    pub(crate) fn settings(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Settings, message)
    }

    #[doc(hidden)]
    pub fn kafka(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Kafka, message.to_string())
    }

    /// Where to look for the cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
