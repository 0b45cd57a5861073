//! Follows a key or an id through the outbox, Kafka and the consumers.

mod chain;
mod consumers;
mod found;
mod kafka;
pub(crate) mod omission;
mod outbox;
pub(crate) mod query;
mod reruns;
pub(crate) mod run;
mod set_aside;
pub(crate) mod timeline;
