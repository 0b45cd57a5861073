//! Postgres servers.

mod backends;
mod builder;
mod database;
mod local;
mod replication;
mod server;
mod shared;

pub use builder::PostgresBuilder;
pub use database::{Database, connect};
pub use replication::Replication;
pub use server::Postgres;
