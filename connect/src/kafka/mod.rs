//! The user's Kafka settings, in librdkafka's or Java's spelling, and the clients that ask a cluster
//! questions. Every call that talks to a broker blocks.

mod admin;
pub mod advice;
mod cancellation;
mod cluster;
mod context;
pub mod ffi;
mod fleet_topic;
mod marker_topic;
mod own_topic;
mod read_error;
mod scanner;
mod settings;
pub mod transactional_id;

pub use admin::{Admin, BROKER_DEFAULT};
pub use cancellation::Cancellation;
pub use cluster::{Cluster, Lookup, shape};
pub use context::Context;
pub use ffi::{LoggedIn, Right, last_header, original_time};
pub use fleet_topic::FleetTopic;
pub use marker_topic::MarkerTopic;
pub use read_error::ReadError;
pub use scanner::{Filter, Scanner, Span, assign};
pub use settings::{Purpose, Role, Settings, creation_error};
