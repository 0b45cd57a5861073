//! The user's Kafka settings, in librdkafka's or Java's spelling, and the clients that ask a cluster
//! questions. Every call that talks to a broker blocks.

mod admin;
pub mod advice;
mod brokers;
mod cancellation;
mod client;
mod cluster;
mod context;
pub mod ffi;
mod fleet_topic;
mod ignored;
mod jaas;
mod java;
mod keys;
mod marker_topic;
mod member;
mod oauth;
mod oidc;
mod own_topic;
mod properties;
mod reader;
mod settings;
mod stores;
#[cfg(test)]
mod tests;
pub mod transactional_id;

pub use admin::{Admin, BROKER_DEFAULT};
pub use cancellation::Cancellation;
pub use cluster::{Cluster, Lookup, shape};
pub use context::Context;
pub use ffi::{LoggedIn, Right, last_header, original_time};
pub use fleet_topic::FleetTopic;
pub use marker_topic::MarkerTopic;
pub use member::{MemberBuilder, MemberSettings};
pub use reader::{Reader, Span, is_unreadable};
pub use settings::{Role, Settings, creation_error};
