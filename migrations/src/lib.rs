//! Installs and upgrades the Postgres schema of oncebox, a transactional inbox and outbox.
//!
//! ```no_run
//! # async fn start(mut client: tokio_postgres::Client) -> Result<(), oncebox_migrations::Error> {
//! use oncebox_migrations::{Schema, migrate};
//!
//! migrate(&mut client, &Schema::default()).await?;
//! # Ok(()) }
//! ```
//!
//! If another tool runs your migrations, give it the output of [`sql`] instead.

mod error;
mod grants;
mod rights;
mod runner;
mod script;
mod steps;

pub use error::Error;
pub use grants::{Access, grants, privileges};
pub use oncebox_core::{InvalidSchema, Schema};
pub use runner::migrate;
pub use script::sql;
