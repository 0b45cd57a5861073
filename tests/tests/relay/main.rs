//! The relay and its command line, as real processes against real Postgres and Kafka.

mod acknowledgements;
mod admin;
mod audit;
mod backends;
mod bounds;
mod chores;
mod costs;
mod diagnosis;
mod fleet;
mod floods;
mod hanging;
mod held_keys;
mod held_topics;
mod isolation;
mod kafka_outages;
mod leases_and_clock;
mod looking;
mod marker;
mod moves;
mod postgres_outages;
mod publishing;
mod quotas;
mod refusals;
mod repair;
mod restore;
#[path = "../rig/mod.rs"]
mod rig;
mod row_security;
mod settings;
mod slow_postgres;
mod takeover;
mod timers;
mod timestamps;
mod topic_trouble;
mod upgrade;
