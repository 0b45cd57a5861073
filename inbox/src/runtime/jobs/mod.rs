//! Takes messages from a queue, and tries them until they are durable in Postgres.

mod failure;
pub(super) mod job_loop;
pub(super) mod set_aside;
pub(super) mod stepper;
