//! What an error from Postgres, a pooler or a driver says about its cause.

use std::error::Error as StdError;

use tokio_postgres::error::{DbError, Severity};

use crate::sqlstate::SqlClass;

/// An error message in Postgres's protocol, from either driver.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    code: &'a str,
    hint: Option<&'a str>,
    /// Whether the session ended with it.
    fatal: bool,
    /// Postgres names the C function that raised an error. Poolers and proxies name none.
    from_server: bool,
}

impl<'a> Answer<'a> {
    /// `None` unless `error` is such a message.
    pub fn of(error: &'a (dyn StdError + 'static)) -> Option<Self> {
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

    /// What its SQLSTATE means.
    pub fn class(self) -> SqlClass {
        SqlClass::of(self.code)
    }

    /// Whether it reports an outage, which says nothing about the statement.
    pub fn is_outage(self) -> bool {
        self.ends_connection() || matches!(self.class(), SqlClass::Unavailable | SqlClass::ReadOnly)
    }

    /// Whether the server ended or refused the session, or a pooler reports a failure of its own
    /// under one of the two codes that stand for anything.
    pub fn ends_connection(self) -> bool {
        self.fatal
            || (!self.from_server
                && matches!(
                    self.class(),
                    SqlClass::ProtocolViolation | SqlClass::Internal
                ))
    }

    /// All transactions share the lock table, so the one that finds it full may or may not have filled
    /// it. Only the hint tells this from a server that is out of memory, in any language.
    pub fn is_out_of_locks(self) -> bool {
        let names_setting = |hint: &str| hint.contains("locks_per_transaction");
        self.code == "53200" && self.hint.is_some_and(names_setting)
    }
}

/// Whether a driver or a pool says that it has no working connection.
pub fn is_unreachable(error: &(dyn StdError + 'static)) -> bool {
    #[cfg(feature = "sqlx")]
    if let Some(error) = error.downcast_ref::<sqlx::Error>() {
        use sqlx::Error::{Io, PoolClosed, PoolTimedOut};
        return matches!(error, Io(_) | PoolClosed | PoolTimedOut);
    }
    if let Some(error) = error.downcast_ref::<deadpool_postgres::PoolError>() {
        use deadpool_postgres::PoolError;
        return matches!(error, PoolError::Closed | PoolError::Timeout(_));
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
        let is_outage = |code, from_server| {
            let answer = Answer {
                code,
                hint: None,
                fatal: false,
                from_server,
            };
            answer.is_outage()
        };
        for code in ["08P01", "XX000"] {
            assert!(is_outage(code, false));
            assert!(!is_outage(code, true));
        }
        // A proxy may strip the source location from the server's errors.
        assert!(!is_outage("23505", false));
    }
}
