//! Reach Postgres and Kafka with the settings that their other clients take.

mod error;
#[cfg(feature = "kafka")]
#[doc(hidden)]
pub mod kafka;
#[cfg(feature = "postgres")]
#[doc(hidden)]
pub mod postgres;

pub use error::{Error, ErrorKind};
#[cfg(feature = "kafka")]
pub use kafka::OAuthToken;
