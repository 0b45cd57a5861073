//! The crate's error, and the one place that decides what kind of trouble an error is.

use std::{error::Error as StdError, fmt};

use oncebox_core::{Answer, DatabaseError, SqlClass, is_unreachable};
use tokio_postgres::error::DbError;

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;

/// Longer descriptions are cut: they are logged, and stored with set-aside messages.
const MAX_DESCRIPTION_CHARS: usize = 2000;

pub(crate) const IGNORED_FAILURE: &str = "the handler returned Ok after a statement had failed, so Postgres rolled \
    its transaction back: return the error, or run that statement in a savepoint";

/// What kind of trouble an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The handler failed, or its transaction could not commit. Nothing was written.
    Handler,
    /// The handler rejected the message: trying again would not help.
    Rejected,
    /// A deadlock or a serialization failure. Nothing was written; try again.
    Conflict,
    /// Postgres, or something that the handler needs, is out of service. A commit may or may not
    /// have happened; trying again with the same id is safe.
    Unavailable,
    /// The id was used before, with another request.
    IdReused,
    /// An id or a setting that cannot be used.
    Invalid,
    /// An operator must act, for instance on a missing schema or grant. The message says how.
    Setup,
    /// Only from `Consumer::deliver`: the message is claimed and stored, but not handled. Its key
    /// is held, or its at-most-once effect was rejected or is in doubt.
    SetAside,
    /// Only from `Inbox::respond`: another request with this key is still being handled.
    InProgress,
}

/// Why a message was not handled, or a consumer stopped.
///
/// Its text includes its causes. It has no `source`, since printing those would quote rows and
/// payloads: use [`downcast_ref`](Self::downcast_ref) to reach one.
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<BoxError>,
    /// It looks like an outage, but one message alone can cause it too.
    suspect: bool,
    /// It came from the handler, and not from one of the inbox's own statements.
    from_handler: bool,
}

impl Error {
    /// What kind of trouble this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The first cause of type `E`, such as the handler's own error.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        chain(self).find_map(|cause| cause.downcast_ref())
    }

    /// Takes back the error that the handler returned.
    ///
    /// # Errors
    /// Returns `self` if the handler did not return an `E`.
    pub fn downcast<E: StdError + 'static>(mut self) -> Result<E, Self> {
        match self.source.take().map(|source| source.downcast()) {
            Some(Ok(error)) => Ok(*error),
            Some(Err(source)) => Err(self.caused_by(source)),
            None => Err(self),
        }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
            suspect: false,
            from_handler: false,
        }
    }

    pub(crate) fn unavailable(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unavailable, message.to_string())
    }

    pub(crate) fn wrapping(kind: ErrorKind, source: impl Into<BoxError>) -> Self {
        let source = source.into();
        Self::new(kind, describe(&*source)).caused_by(source)
    }

    fn caused_by(mut self, source: BoxError) -> Self {
        self.source = Some(source);
        self
    }

    pub(crate) fn set_kind(&mut self, kind: ErrorKind) {
        self.kind = kind;
    }

    /// Whether it counts against the message at hand, unless there is evidence of an outage.
    pub(crate) fn blames_message(&self) -> bool {
        matches!(self.kind, ErrorKind::Handler | ErrorKind::Rejected)
    }

    /// Whatever the handler said, it said it about a connection that is gone.
    pub(crate) fn on_lost_connection(mut self) -> Self {
        self.message = format!("the connection to Postgres was lost: {}", self.message);
        (self.kind, self.suspect) = (ErrorKind::Unavailable, self.from_handler);
        self
    }

    fn suspect_if(mut self, suspect: bool) -> Self {
        self.suspect = suspect;
        self
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.suspect
    }

    /// `kind` is the handler's own word, which counts unless the causes say more.
    pub(crate) fn from_handler(kind: ErrorKind, source: BoxError) -> Self {
        let causes = || chain(&*source);
        let missing_setup = causes()
            .filter_map(|cause| cause.downcast_ref())
            .any(needs_operator);
        let answer = answer(&*source);
        let kind = match answer.and_then(passing_trouble) {
            Some(kind) => kind,
            // The handler may use other connections than its transaction's.
            None if causes().any(is_unreachable) => ErrorKind::Unavailable,
            // Staging an event failed for want of a grant or a migration, as it would for any message.
            None if missing_setup => ErrorKind::Setup,
            None => kind,
        };
        let suspect = answer.is_some_and(Answer::is_out_of_locks);
        Self {
            from_handler: true,
            ..Self::wrapping(kind, source).suspect_if(suspect)
        }
    }

    pub(crate) fn from_commit(error: DatabaseError) -> Self {
        let Some(answer) = answer(&error).filter(|answer| !answer.ends_connection()) else {
            return Self::wrapping(ErrorKind::Unavailable, error).suspect_if(true);
        };
        let message = match answer.class() {
            SqlClass::TransactionFailed => IGNORED_FAILURE,
            SqlClass::NoTransaction => {
                "the handler ended its transaction itself: leave COMMIT and ROLLBACK to the inbox"
            }
            // A deferred constraint or trigger is the handler's doing.
            _ => {
                let kind = passing_trouble(answer).unwrap_or(ErrorKind::Handler);
                let suspect = answer.is_out_of_locks();
                return Self::wrapping(kind, error).suspect_if(suspect);
            }
        };
        Self::new(ErrorKind::Handler, message).caused_by(error.into())
    }

    /// Whether `statement_timeout` or `lock_timeout` ended a statement.
    pub(crate) fn is_server_timeout(&self) -> bool {
        answer(self).is_some_and(|answer| answer.class().is_timeout())
    }

    #[cfg(feature = "axum")]
    pub(crate) fn follows_a_failed_statement(&self) -> bool {
        answer(self).is_some_and(|answer| answer.class() == SqlClass::TransactionFailed)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        answer(self).is_some_and(|answer| answer.class() == SqlClass::ReadOnly)
    }

    /// Whether the server is another than the one on which a consumer's progress was made.
    pub(crate) fn is_server_change(&self) -> bool {
        answer(self).is_some_and(|answer| answer.class() == SqlClass::ServerChanged)
    }
}

/// For the inbox's own statements, whose failure is never a message's fault.
impl From<DatabaseError> for Error {
    fn from(error: DatabaseError) -> Self {
        let kind = match error.class() {
            _ if needs_operator(&error) => ErrorKind::Setup,
            // The caller's own transaction had failed already.
            Some(SqlClass::TransactionFailed) => ErrorKind::Handler,
            _ => answer(&error)
                .and_then(passing_trouble)
                .unwrap_or(ErrorKind::Unavailable),
        };
        Self::wrapping(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.kind)
            .field("message", &self.message)
            .finish_non_exhaustive()
    }
}

impl StdError for Error {}

fn needs_operator(error: &DatabaseError) -> bool {
    error.is_wrong_schema()
        || matches!(
            error.class(),
            Some(SqlClass::NoPrivilege | SqlClass::RefusedLogin)
        )
}

/// The kind of an error that says nothing about the message at hand.
fn passing_trouble(answer: Answer<'_>) -> Option<ErrorKind> {
    match answer.class() {
        SqlClass::Conflict => Some(ErrorKind::Conflict),
        _ => answer.is_outage().then_some(ErrorKind::Unavailable),
    }
}

pub(crate) fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<Error>() {
        Some(own) => own.source.as_deref().map(|source| source as _),
        None => error.source(),
    })
}

fn answer<'a>(error: &'a (dyn StdError + 'static)) -> Option<Answer<'a>> {
    chain(error).find_map(Answer::of)
}

/// An error and its causes on one line that is safe to log, print and store.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut text = String::new();
    for cause in chain(error) {
        // The server's DETAIL is left out: it quotes rows, and so payloads.
        let part = cause
            .downcast_ref::<DbError>()
            .map_or_else(|| cause.to_string(), |e| e.message().into());
        if !text.contains(&part) {
            text += if text.is_empty() { "" } else { ": " };
            text += &part;
        }
        if cause.is::<DatabaseError>() || cause.is::<Error>() {
            break; // These describe their own causes.
        }
    }
    let mut line = String::new();
    for character in text.chars().take(MAX_DESCRIPTION_CHARS) {
        match character.is_control() {
            true => line.extend(character.escape_default()),
            false => line.push(character),
        }
    }
    line
}
