//! Takes messages from a queue, and tries them until they are durable in Postgres.

pub(super) mod executor;
pub(super) mod live;
pub(super) mod set_aside;
pub(super) mod stepper;
