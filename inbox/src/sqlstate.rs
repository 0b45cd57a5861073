//! What an error from Postgres, a pooler or a driver says about its cause.

use std::error::Error as StdError;

use tokio_postgres::error::{DbError, Severity};

use crate::ErrorKind;

/// An error message in Postgres's protocol, from either driver.
#[derive(Clone, Copy)]
pub(crate) struct Answer<'a> {
    pub(crate) code: &'a str,
    hint: Option<&'a str>,
    /// Whether the session ended with it.
    fatal: bool,
    /// Postgres names the C function that raised an error. Poolers and proxies name none.
    from_server: bool,
}

impl<'a> Answer<'a> {
    pub(crate) fn of(error: &'a (dyn StdError + 'static)) -> Option<Self> {
        #[cfg(feature = "sqlx")]
        if let Some(sqlx::Error::Database(error)) = error.downcast_ref() {
            use sqlx::postgres::{PgDatabaseError, PgSeverity};
            let error: &PgDatabaseError = error.try_downcast_ref()?;
            return Some(Self {
                code: error.code(),
                hint: error.hint(),
                fatal: matches!(error.severity(), PgSeverity::Fatal | PgSeverity::Panic),
                from_server: error.routine().is_some(),
            });
        }
        let error = error.downcast_ref::<DbError>()?;
        Some(Self {
            code: error.code().code(),
            hint: error.hint(),
            fatal: match error.parsed_severity() {
                Some(severity) => matches!(severity, Severity::Fatal | Severity::Panic),
                // Poolers send only the field that the server would translate.
                None => matches!(error.severity(), "FATAL" | "PANIC"),
            },
            from_server: error.routine().is_some(),
        })
    }

    /// The kind of an error that says nothing about the message at hand.
    pub(crate) fn passing_trouble(self) -> Option<ErrorKind> {
        match (self.code.get(..2)?, self.code) {
            (_, "40001" | "40P01") => Some(ErrorKind::Conflict),
            _ if self.ends_connection() => Some(ErrorKind::Unavailable),
            // A value that the driver could not encode for its column's type, or a statement that
            // went over a limit of its own, such as `temp_file_limit`.
            (_, "08P01" | "53400") => None,
            // Connection, resources, system; read-only, idle too long, outcome unknown; shutting
            // down or starting.
            ("08" | "53" | "58", _)
            | (_, "25006" | "25P03" | "40003" | "57P01" | "57P02" | "57P03") => {
                Some(ErrorKind::Unavailable)
            }
            _ => None,
        }
    }

    /// Whether the server ended or refused the session, or a pooler reports a failure of its own
    /// under one of the two codes that stand for anything.
    pub(crate) fn ends_connection(self) -> bool {
        self.fatal || (!self.from_server && matches!(self.code, "08P01" | "XX000"))
    }

    /// All transactions share the lock table, so the one that finds it full may or may not have filled
    /// it. Only the hint tells this from a server that is out of memory, in any language.
    pub(crate) fn is_out_of_locks(self) -> bool {
        let names_setting = |hint: &str| hint.contains("locks_per_transaction");
        self.code == "53200" && self.hint.is_some_and(names_setting)
    }
}

/// Whether a driver or a pool says that it has no working connection.
pub(crate) fn is_unreachable(error: &(dyn StdError + 'static)) -> bool {
    #[cfg(feature = "sqlx")]
    if let Some(error) = error.downcast_ref::<sqlx::Error>() {
        use sqlx::Error::{Io, PoolClosed, PoolTimedOut};
        return matches!(error, Io(_) | PoolClosed | PoolTimedOut);
    }
    if let Some(error) = error.downcast_ref::<deadpool_postgres::PoolError>() {
        use deadpool::managed::PoolError::{Closed, Timeout};
        return matches!(error, Closed | Timeout(_));
    }
    // The driver keeps its kinds private.
    let kinds = ["error communicating", "error connecting", "timeout waiting"];
    error
        .downcast_ref::<tokio_postgres::Error>()
        .is_some_and(|error| {
            let text = error.to_string();
            error.is_closed() || kinds.iter().any(|kind| text.starts_with(kind))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catch_all_code_is_an_outage_only_from_a_pooler() {
        let kind = |code, from_server| {
            let answer = Answer {
                code,
                hint: None,
                fatal: false,
                from_server,
            };
            answer.passing_trouble()
        };
        for code in ["08P01", "XX000"] {
            assert_eq!(kind(code, false), Some(ErrorKind::Unavailable));
            assert_eq!(kind(code, true), None);
        }
        // A proxy may strip the source location from the server's errors.
        assert_eq!(kind("23505", false), None);
    }
}
