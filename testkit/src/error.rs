//! The crate's one error type.

use std::fmt;

use oncebox_core::DatabaseError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the kit could not go on. The message names the cause and the fix.
#[derive(thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

macro_rules! from {
    ($($source:ty),*) => {$(
        #[doc(hidden)]
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::new(error)
            }
        }
    )*};
}

from!(
    DatabaseError,
    oncebox_connect::Error,
    oncebox_inbox::Error,
    oncebox_migrations::Error,
    oncebox_outbox::Error
);

#[doc(hidden)]
impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::new(DatabaseError::from(error))
    }
}

/// As the message itself, since that is how a test prints the error that it returns.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
