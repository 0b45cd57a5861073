//! What an error from Postgres, a pooler or a driver says about its cause.

use std::{error::Error as StdError, sync::LazyLock};

use deadpool_postgres::PoolError;
use futures_util::FutureExt;
use tokio::{io, task::unconstrained};
use tokio_postgres::{
    Config, NoTls,
    error::{DbError, Severity},
};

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
    if let Some(error) = error.downcast_ref::<PoolError>() {
        return matches!(error, PoolError::Closed | PoolError::Timeout(_));
    }
    error
        .downcast_ref::<tokio_postgres::Error>()
        .is_some_and(|error| error.is_closed() || OUTAGE_KINDS.contains(&kind_of(error)))
}

/// The driver keeps its kinds of error private. So that we depend on none of its words, we have it
/// make an error of each kind that means an outage. All of this happens in memory.
static OUTAGE_KINDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    const LOGIN_ACCEPTED: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";
    let log_in = async |answer: &'static [u8]| {
        let (mut config, stream) = (Config::new(), io::join(answer, io::sink()));
        config.user("nobody").connect_raw(stream, NoTls).await
    };
    let samples = async {
        let broken_stream = log_in(&LOGIN_ACCEPTED[..5]).await.err()?;
        // This client has no address to which it could connect again.
        let (client, _) = log_in(LOGIN_ACCEPTED).await.ok()?;
        let cannot_connect = client.cancel_token().cancel_query(NoTls).await.err()?;
        let timeout = tokio_postgres::Error::__private_api_timeout();
        Some([broken_stream, cannot_connect, timeout])
    };
    let samples = unconstrained(samples).now_or_never().flatten();
    samples.iter().flatten().map(kind_of).collect()
});

/// The error's text, without the cause that some versions add.
fn kind_of(error: &tokio_postgres::Error) -> String {
    error
        .to_string()
        .chars()
        .take_while(|c| *c != ':')
        .collect()
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_server_out_of_reach_is_an_outage_and_a_bad_value_is_none() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let error_as = async |user: &str| {
            let mut config = Config::new();
            config.host("127.0.0.1").port(port).user(user);
            config.connect(NoTls).await.map(drop).unwrap_err()
        };
        let bad_value = error_as("a NUL: \0").await;
        assert!(!is_unreachable(&bad_value));
        // `?` wraps any of the driver's errors like this.
        assert!(!is_unreachable(&PoolError::Backend(bad_value)));
        drop(listener);
        assert!(is_unreachable(&error_as("shop").await));

        let cut_short = io::join(&b"R\0\0"[..], io::sink());
        let mut config = Config::new();
        let ended = config.user("shop").connect_raw(cut_short, NoTls).await;
        assert!(is_unreachable(&ended.map(drop).unwrap_err()));
        // What our own pools report while they have no password.
        assert!(is_unreachable(
            &tokio_postgres::Error::__private_api_timeout()
        ));
    }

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
