//! Reach Postgres and Kafka with the settings that their other clients take.
//!
//! `pool_builder` makes a service's Postgres pool from the connection string that the relay takes.

#[cfg(all(feature = "aws", any(feature = "kafka", feature = "postgres")))]
mod aws;
mod error;
#[cfg(any(feature = "kafka", feature = "postgres"))]
pub mod file;
#[cfg(feature = "kafka")]
#[doc(hidden)]
pub mod kafka;
#[cfg(feature = "postgres")]
#[doc(hidden)]
pub mod postgres;
#[cfg(any(feature = "kafka", all(feature = "aws", feature = "postgres")))]
mod proxy;
#[cfg(any(feature = "kafka", feature = "postgres"))]
mod renewal;
#[cfg(feature = "kafka")]
mod token;

pub use error::{Error, ErrorKind};
#[cfg(feature = "postgres")]
pub use postgres::{PasswordSource, pool_builder, pool_builder_with};
#[cfg(feature = "kafka")]
pub use token::OAuthToken;
