//! What the oncebox crates share: the schema's name, one way to run a statement on any
//! supported driver, and the stored form of Kafka headers.
//!
//! Depend on `oncebox-outbox` or `oncebox-inbox` instead. They re-export the items meant for
//! applications. Hidden items are internal and can change in any release.

#[allow(
    missing_docs,
    reason = "internal, and each variant is named for its type"
)]
mod connection;
mod error;
#[doc(hidden)]
pub mod headers;
mod schema;
#[cfg(feature = "opentelemetry")]
#[doc(hidden)]
pub mod trace_context;
mod transaction;

#[doc(hidden)]
pub use connection::{Connection, Param, Row};
pub use error::DatabaseError;
#[doc(hidden)]
pub use schema::SCHEMA_VERSION;
pub use schema::{InvalidSchema, Schema};
pub use transaction::Transaction;
