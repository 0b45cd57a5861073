//! Apache Kafka clusters.

mod broker;
mod builder;
mod client;
mod cluster;
mod read;
mod record;
mod segments;
mod shared;
mod topics;

pub use builder::KafkaBuilder;
pub use cluster::Kafka;
pub use record::{NewRecord, Record};
