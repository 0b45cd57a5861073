//! Why a request failed.

use std::fmt::Display;

use axum::{
    Extension, Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::error::{Error, ErrorKind};

pub(super) type Result<T> = std::result::Result<T, Problem>;

/// Why a request failed.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    #[serde(skip)]
    pub(super) status: StatusCode,
    /// `invalid`, `not_found`, `forbidden`, `busy`, `settings`, `schema`, `postgres` or `kafka`.
    pub(super) kind: &'static str,
    /// The cause and, if there is one, the fix.
    pub(super) message: String,
}

impl Problem {
    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub(super) fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub(super) fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub(super) fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "busy", message)
    }

    pub(super) fn unavailable(kind: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, kind, message)
    }

    pub(super) fn with_status(mut self, status: StatusCode) -> Self {
        self.status = status;
        self
    }

    fn new(status: StatusCode, kind: &'static str, message: impl Display) -> Self {
        let message = message.to_string();
        Self {
            status,
            kind,
            message,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid => Self::invalid(error),
            ErrorKind::NotFound => Self::not_found(error),
            ErrorKind::Settings => Self::unavailable("settings", error),
            ErrorKind::Schema => Self::unavailable("schema", error),
            ErrorKind::Postgres => Self::unavailable("postgres", error),
            ErrorKind::Kafka => Self::unavailable("kafka", error),
        }
    }
}

/// As JSON. It rides along in the response, so that a page's request can get a page instead.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Extension(self.clone()), Json(self)).into_response()
    }
}
