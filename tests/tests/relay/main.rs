//! The relay and its command line, as real processes against real Postgres and Kafka.

mod publishing;
mod refusals;
mod rig;
