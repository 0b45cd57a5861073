//! The user's Kafka settings, in librdkafka's or Java's spelling. One type serves every builder and the command.
//!
//! A setting that librdkafka knows needs no code. One that only some clients get, or that is fixed or
//! ignored, has a row in `rules.rs`. Another name for it goes in `names.rs`, and a login in `given.rs`.

mod brokers;
mod check;
mod config;
mod given;
mod jaas;
mod java;
mod librdkafka;
#[cfg(test)]
mod login_tests;
#[cfg(test)]
mod member_tests;
mod names;
mod oauth;
mod oidc;
mod properties;
mod rules;
mod stores;
#[cfg(test)]
mod tests;

pub use given::Settings;
pub use librdkafka::creation_error;
pub use rules::{Purpose, Role};
