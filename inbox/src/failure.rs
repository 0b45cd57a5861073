//! What a handler returns when it cannot finish.

use std::{any::Any, fmt};

use crate::error::{BoxError, Error, ErrorKind, chain, describe};

/// A handler's error, with what to do about it. `?` turns any error into [`Failure::retry`].
///
/// Deadlocks, serialization failures and Postgres outages are recognised whichever you choose,
/// also those that a pooler reports, and also on another connection than the handler's own.
pub struct Failure {
    pub(crate) kind: ErrorKind,
    pub(crate) source: BoxError,
}

impl Failure {
    /// Spends an attempt. After the last one, a consumer sets the message aside.
    pub fn retry(error: impl Into<BoxError> + 'static) -> Self {
        Self::new(ErrorKind::Handler, error)
    }

    /// The message can never succeed as it is. A consumer sets it aside at once.
    pub fn reject(error: impl Into<BoxError> + 'static) -> Self {
        Self::new(ErrorKind::Rejected, error)
    }

    /// Something that the handler needs is down. A consumer tries again without spending an attempt.
    pub fn unavailable(error: impl Into<BoxError> + 'static) -> Self {
        Self::new(ErrorKind::Unavailable, error)
    }

    pub(crate) fn into_error(self) -> Error {
        Error::from_handler(self.kind, self.source)
    }

    fn new(kind: ErrorKind, error: impl Into<BoxError> + 'static) -> Self {
        // anyhow's usual conversion hides the type of the error inside, and with it the SQLSTATE.
        let mut error = Some(error);
        let unwrapped = (&mut error as &mut dyn Any)
            .downcast_mut::<Option<anyhow::Error>>()
            .and_then(Option::take)
            .map(anyhow::Error::reallocate_into_boxed_dyn_error_without_backtrace);
        let source = unwrapped
            .or(error.map(Into::into))
            .expect("the error is in one of the two");
        Self { kind, source }
    }
}

impl<E: Into<BoxError> + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut failure = Self::retry(error);
        // So that `message.json()?` does not retry a payload that will never parse.
        let inner = chain(&*failure.source).find_map(|cause| cause.downcast_ref::<Error>());
        if inner.is_some_and(|error| error.kind() == ErrorKind::Rejected) {
            failure.kind = ErrorKind::Rejected;
        }
        failure
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failure")
            .field(&self.kind)
            .field(&describe(&*self.source))
            .finish()
    }
}
