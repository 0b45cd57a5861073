//! The records that are read and not yet durable, and the order in which they may run.

pub(super) mod buffer;
pub(super) mod job;
pub(super) mod partition;
pub(super) mod scheduler;
