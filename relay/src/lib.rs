//! Publishes a Postgres outbox to Kafka: each event once, and in order for its key.
//!
//! Run it as the command `oncebox relay`, or as a task inside your service:
//!
//! ```no_run
//! # async fn serve(shutdown: tokio::sync::oneshot::Receiver<()>) -> Result<(), oncebox_relay::Error> {
//! use oncebox_relay::Relay;
//!
//! let relay = Relay::builder("postgres://localhost/shop", "localhost:9092").build()?;
//! tokio::spawn(relay.run(shutdown));
//! # Ok(()) }
//! ```
//!
//! A [`Fleet`] relays many outboxes from a few processes.
//!
//! To embed it without the command's dependencies, turn off the default feature `cli`.

mod builder;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
mod doubt;
mod error;
mod fault;
mod fleet;
mod health;
mod host;
mod lead;
mod malloc;
mod outage;
mod publish;
mod refusal;
mod relay;
mod standing;
mod store;
mod supervisor;
mod telemetry;

pub use builder::RelayBuilder;
pub use config::Delivery;
pub use error::{Error, ErrorKind};
pub use fleet::{Fleet, FleetBuilder, FleetHealth, Outboxes};
pub use health::Health;
pub use malloc::tune_malloc;
pub use oncebox_connect::{OAuthToken, PasswordSource};
pub use oncebox_core::{InvalidSchema, Schema, shutdown_signal};
pub use relay::Relay;
