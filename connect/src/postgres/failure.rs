//! Why one attempt to connect failed, and whether another could do better.

use std::{error::Error, fmt, iter, time::Duration};

use oncebox_core::SqlClass;
use openssl::ssl;
use tokio_postgres::error::SqlState;

/// OpenSSL's `SSL_R_UNEXPECTED_EOF_WHILE_READING`: a cut connection, filed as a protocol error.
const UNEXPECTED_EOF: i32 = 294;

const WRONG_PASSWORD: &str = "authentication failed";
/// PgBouncer gives every error the same code, so only its words tell these from an outage.
const POOLER_REFUSALS: &[&str] = &[
    WRONG_PASSWORD,
    "no such database",
    "no such user",
    "SSL required",
    "unsupported startup parameter",
];

pub(super) enum Failure {
    Driver(tokio_postgres::Error),
    TimedOut(Duration),
    /// The password's source has failed, for this reason.
    NoPassword(String),
    /// With TLS and without, in the order tried.
    Both(Box<[Failure; 2]>),
}

impl Failure {
    /// Whether it takes a change of settings, here or on the server, to mend this.
    pub(super) fn is_lasting(&self) -> bool {
        match self {
            Self::Driver(error) => is_lasting(error),
            Self::TimedOut(_) | Self::NoPassword(_) => false,
            Self::Both(both) => both.iter().all(Self::is_lasting),
        }
    }

    pub(super) fn lacks_password(&self) -> bool {
        self.any(lacks_password)
    }

    pub(super) fn has_wrong_password(&self) -> bool {
        self.any(|error| {
            error.as_db_error().is_some_and(|answer| {
                *answer.code() == SqlState::INVALID_PASSWORD
                    || answer.message().contains(WRONG_PASSWORD)
            })
        })
    }

    fn any(&self, holds: fn(&tokio_postgres::Error) -> bool) -> bool {
        match self {
            Self::Driver(error) => holds(error),
            Self::TimedOut(_) | Self::NoPassword(_) => false,
            Self::Both(both) => both.iter().any(|failure| failure.any(holds)),
        }
    }
}

fn lacks_password(error: &tokio_postgres::Error) -> bool {
    (error.source()).is_some_and(|cause| cause.to_string() == "password missing")
}

fn is_lasting(error: &tokio_postgres::Error) -> bool {
    if let Some(answer) = error.as_db_error() {
        return match SqlClass::of(answer.code().code()) {
            SqlClass::RefusedLogin | SqlClass::NoPrivilege | SqlClass::BadInput => true,
            SqlClass::ProtocolViolation => {
                POOLER_REFUSALS.iter().any(|r| answer.message().contains(r))
            }
            _ => false,
        };
    }
    if let Some(tls) = tls_error(error) {
        let mut reasons = tls.ssl_error().into_iter().flat_map(|stack| stack.errors());
        return reasons.any(|reason| reason.reason_code() != UNEXPECTED_EOF);
    }
    // The driver keeps its kinds private.
    let kind = error.to_string();
    let kinds = ["TLS handshake", "configuration", "authentication"];
    kinds.iter().any(|lasting| kind.contains(lasting))
}

/// In TLS 1.3 a refused client certificate shows only at the first read, as an I/O error.
fn tls_error(error: &tokio_postgres::Error) -> Option<&ssl::Error> {
    iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| {
        let in_io = || {
            cause
                .downcast_ref::<std::io::Error>()?
                .get_ref()?
                .downcast_ref()
        };
        cause.downcast_ref().or_else(in_io)
    })
}

fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(answer) = error.as_db_error() {
        return answer.message().replace(char::is_control, " ");
    }
    let Some(cause) = error.source().map(|cause| cause.to_string()) else {
        return error.to_string();
    };
    let stack = tls_error(error).and_then(ssl::Error::ssl_error);
    match stack.and_then(|stack| stack.errors().last()?.reason()) {
        Some("certificate verify failed") => {
            let verdict = cause.rsplit(": ").next().unwrap_or_default();
            let suspect = if verdict.contains("mismatch") {
                "host"
            } else {
                "sslrootcert"
            };
            format!("the server's certificate was refused ({verdict}): check `{suspect}`")
        }
        Some(reason) => format!("TLS failed: {reason}"),
        None if lacks_password(error) => {
            "the server wants a password: put it in the URL, PGPASSWORD or ~/.pgpass".to_owned()
        }
        None => cause,
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Driver(error) => f.write_str(&describe(error)),
            Self::TimedOut(limit) => write!(f, "no answer in {} s", limit.as_secs()),
            Self::NoPassword(reason) => write!(f, "there is no password: {reason}"),
            Self::Both(both) => {
                let [first, second] = both.each_ref().map(Self::to_string);
                if first == second {
                    f.write_str(&first)
                } else {
                    write!(f, "{first}; then {second}")
                }
            }
        }
    }
}
