//! Carries a visitor's action from its count to its outcome, apart from any request.

pub(super) mod job;
pub(super) mod jobs;
pub(super) mod order;
