//! Skeleton.

mod error;
mod kafka;
mod postgres;

pub use error::{Error, ErrorKind};
pub use kafka::OAuthToken;
