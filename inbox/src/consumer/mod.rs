//! The public consumer: the runtime, with the Kafka group member as its source.

mod builder;
mod handlers;
mod running;
mod tombstones;

pub(crate) use self::tombstones::is_skipped as is_skipped_tombstone;
pub use self::{
    builder::ConsumerBuilder, handlers::SendHandler, running::Consumer, tombstones::Tombstones,
};
