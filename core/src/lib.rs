//! What the oncebox crates share: the schema's name, one way to run a statement on any
//! supported driver, and the stored form of Kafka headers.
//!
//! Depend on `oncebox-outbox` or `oncebox-inbox` instead. They re-export the items meant for
//! applications. Hidden items are internal and can change in any release.

mod backends;
#[doc(hidden)]
pub mod brokers;
#[allow(
    missing_docs,
    reason = "internal, and each variant is named for its type"
)]
mod connection;
mod error;
#[doc(hidden)]
pub mod headers;
mod limits;
mod schema;
mod standalone;
#[cfg(feature = "opentelemetry")]
#[doc(hidden)]
pub mod trace_context;
mod transaction;

#[doc(hidden)]
pub use backends::{BusyBackend, Tag};
#[doc(hidden)]
pub use connection::{Connection, Param, Row};
pub use error::DatabaseError;
#[doc(hidden)]
pub use limits::Limits;
#[doc(hidden)]
pub use schema::SCHEMA_VERSION;
pub use schema::{InvalidSchema, Schema};
#[doc(hidden)]
pub use standalone::{Cork, Standalone};
pub use transaction::Transaction;
