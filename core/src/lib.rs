//! What the oncebox crates share: the schema's name, one way to run a statement on any
//! supported driver, the stored form of Kafka headers, event types and their codecs, SQLSTATE classes,
//! back-off, and running the parts of a service as one.
//!
//! Depend on `oncebox-outbox` or `oncebox-inbox` instead. They re-export the items meant for
//! applications. Hidden items are internal and can change in any release.

mod answer;
mod backends;
mod backoff;
mod cause;
mod clock;
mod codec;
#[allow(
    missing_docs,
    reason = "internal, and each variant is named for its type"
)]
mod connection;
mod error;
mod event_type;
#[doc(hidden)]
pub mod hash;
#[doc(hidden)]
pub mod headers;
mod key;
mod limits;
#[doc(hidden)]
#[allow(missing_docs, reason = "internal")]
pub mod lineage;
#[doc(hidden)]
pub mod payload;
mod schema;
mod service;
mod shutdown;
mod sqlstate;
mod standalone;
mod tag;
#[cfg(feature = "opentelemetry")]
#[doc(hidden)]
pub mod trace_context;
mod transaction;
mod version;

#[doc(hidden)]
pub use answer::{Answer, is_unreachable};
#[doc(hidden)]
pub use backends::BusyBackend;
#[doc(hidden)]
pub use backoff::Backoff;
pub use cause::Cause;
#[doc(hidden)]
pub use clock::Witness;
pub use codec::{Codec, Json, RegistryJson};
#[doc(hidden)]
pub use connection::{Connection, Param, Row};
pub use error::DatabaseError;
pub use event_type::EventType;
pub use key::IntoKey;
#[doc(hidden)]
pub use limits::Limits;
pub use schema::{InvalidSchema, Schema};
pub use service::{Service, ServiceError, ServicePart, Stop};
pub use shutdown::shutdown_signal;
#[doc(hidden)]
pub use sqlstate::SqlClass;
#[doc(hidden)]
pub use standalone::{Cork, Standalone};
#[doc(hidden)]
pub use tag::Tag;
pub use transaction::Transaction;
#[doc(hidden)]
pub use version::SCHEMA_VERSION;
