//! Handle each message once, in your own Postgres transaction.
//!
//! The message's id, your writes and the events that you stage commit together or not at all.
//!
//! ```no_run
//! use oncebox_inbox::{Inbox, Outcome};
//!
//! # async fn example(pool: deadpool_postgres::Pool) -> Result<(), oncebox_inbox::Error> {
//! let inbox = Inbox::new(pool, "billing");
//! let outcome = inbox.process("payment-17", async |tx| {
//!     tx.execute("update accounts set balance = balance + 5 where id = 1", &[]).await?;
//!     Ok(())
//! }).await?;
//! assert!(matches!(outcome, Outcome::Processed(()) | Outcome::Duplicate));
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `kafka` | `Consumer`: parallel, ordered by key, and safe with bad messages |
//! | `axum` | `Idempotent` and `Inbox::respond`, for requests with an `Idempotency-Key` |
//! | `sqlx` | sqlx pools and transactions |
//! | `opentelemetry` | The handler's span continues the trace in the message's headers |

#![forbid(unsafe_code)]
#![cfg_attr(
    not(feature = "kafka"),
    allow(dead_code, reason = "only the consumer uses much of the store")
)]

#[cfg(feature = "kafka")]
mod consumer;
mod error;
mod failed;
mod failure;
#[cfg(feature = "axum")]
mod http;
mod id;
#[cfg(feature = "kafka")]
mod id_source;
mod inbox;
#[cfg(feature = "kafka")]
mod kafka;
mod message;
mod pool;
mod process;
mod prune;
mod record;
#[cfg(feature = "kafka")]
mod routes;
#[cfg(feature = "kafka")]
mod runtime;
#[doc(hidden)]
pub mod store;
mod telemetry;
mod transaction;

#[cfg(feature = "kafka")]
pub use consumer::{Consumer, ConsumerBuilder, SendHandler, Tombstones};
pub use error::{Error, ErrorKind};
pub use failure::Failure;
#[cfg(feature = "axum")]
pub use http::{IdempotencyKey, Idempotent};
pub use id::MessageId;
#[cfg(feature = "kafka")]
#[doc(hidden)]
pub use id_source::{Bare, Ids};
#[cfg(feature = "kafka")]
pub use id_source::{IdSource, InvalidIdSource};
pub use inbox::Inbox;
pub use message::Message;
pub use oncebox_core::{
    Cause, Codec, DatabaseError, EventType, IntoKey, InvalidSchema, Json, RegistryJson, Schema,
    Service, ServiceError, ServicePart, Stop, Transaction, shutdown_signal,
};
pub use pool::Pool;
pub use process::{Outcome, Response};
pub use prune::Pruner;
#[cfg(feature = "kafka")]
pub use routes::{Routes, TypeSource};
#[cfg(feature = "kafka")]
pub use runtime::Health;
#[cfg(feature = "kafka")]
#[doc(hidden)]
pub use runtime::Stepper;
pub use store::{
    pruning::Pruned,
    set_aside::failed::{Selection, SetAside},
};
pub use transaction::Isolation;
