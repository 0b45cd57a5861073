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
mod pool;
mod scheme;
mod session;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod tls;

pub use pool::{pool, pool_builder};
pub use session::Session;
pub use target::Target;
