//! Connecting to Postgres the way libpq does.
//!
//! tokio-postgres reads few of libpq's keywords, none of its variables or files, and leaves
//! certificate checks to its caller. This module supplies those parts.

mod connect;
mod failure;
mod files;
mod keywords;
mod misreading;
mod parameters;
mod password_command;
mod passwords;
mod pool;
mod rds;
mod scheme;
mod session;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod tls;

pub use passwords::PasswordSource;
pub use pool::{pool, pool_builder, pool_builder_with};
pub use session::Session;
pub use target::Target;
