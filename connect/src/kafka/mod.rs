//! The user's Kafka settings, in librdkafka's or Java's spelling, and what every client shares.

mod context;
mod ignored;
mod jaas;
mod java;
mod keys;
mod properties;
mod settings;
mod stores;
#[cfg(test)]
mod tests;
mod token;

pub use context::Context;
pub use settings::{Role, Settings, creation_error};
pub use token::OAuthToken;
