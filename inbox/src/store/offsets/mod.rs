//! The table `inbox_offsets`: how far a consumer has got in each partition, as Postgres knows it.

pub(crate) mod assignment;
pub(crate) mod landmarks;
pub mod progress;
