//! The public consumer: the runtime, with the Kafka group member as its source.

mod builder;
mod handlers;
mod running;

pub use self::{builder::ConsumerBuilder, handlers::SendHandler, running::Consumer};
