//! What the oncebox crates share: the schema's name, one way to run a statement on any
//! supported driver, the stored form of Kafka headers, event types and their codecs, SQLSTATE classes,
//! back-off, and running the parts of a service as one.
//!
//! Depend on `oncebox-outbox` or `oncebox-inbox` instead. They re-export the items meant for
//! applications. The rest is internal, and can change in any release.

mod answer;
mod backends;
mod backoff;
mod cause;
mod clock;
mod codec;
mod connection;
mod error;
mod event_type;
pub mod hash;
pub mod headers;
mod if_some;
mod key;
mod limits;
#[allow(missing_docs, reason = "internal")]
pub mod lineage;
#[cfg(feature = "sqlx")]
mod on_sqlx;
mod param;
pub mod payload;
mod schema;
mod service;
mod shutdown;
mod sqlstate;
mod standalone;
mod tag;
pub mod time;
#[cfg(feature = "opentelemetry")]
pub mod trace_context;
mod transaction;
mod version;

pub use answer::{Answer, is_unreachable};
pub use backends::BusyBackend;
pub use backoff::Backoff;
pub use cause::Cause;
pub use clock::Witness;
pub use codec::{Codec, Json, RegistryJson};
pub use connection::{Connection, Row};
pub use error::DatabaseError;
pub use event_type::EventType;
pub use if_some::IfSome;
pub use key::IntoKey;
pub use limits::Limits;
pub use param::{Param, Params};
pub use schema::{InvalidSchema, Schema};
pub use service::{Service, ServiceError, ServicePart, Stop};
pub use shutdown::shutdown_signal;
pub use sqlstate::SqlClass;
pub use standalone::{Cork, Standalone};
pub use tag::Tag;
pub use transaction::Transaction;
pub use version::SCHEMA_VERSION;
