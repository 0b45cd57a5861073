//! The examples that need more than Rust: RabbitMQ, Python and Java.

mod languages;
mod rabbitmq;
#[path = "../rig/mod.rs"]
mod rig;
