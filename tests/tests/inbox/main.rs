//! The inbox and its Kafka consumer, on real servers.

mod conformance;
mod consuming;
mod failures;
#[path = "../../src/bin/inbox-service/script.rs"]
mod script;
mod world;
