//! The inbox and its Kafka consumer, on real servers.

mod backends;
mod cloud_events;
mod commands;
mod conformance;
mod consuming;
mod corruption;
mod crashes;
mod examples;
mod failures;
mod gaps;
mod holds;
mod in_doubt;
mod isolation;
mod kafka_outages;
mod new_topics;
mod observing;
mod odd_records;
mod outside_effects;
mod plans;
mod poolers;
mod postgres_outages;
mod pruning;
mod rebalances;
mod requests;
mod restores;
#[path = "../../src/bin/inbox-service/script.rs"]
mod script;
mod set_up;
mod window_rule;
mod windows;
mod world;
