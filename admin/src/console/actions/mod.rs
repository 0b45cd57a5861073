//! What a visitor can have done. Every action is first counted, and then run on what was counted.

pub(super) mod failures;
pub(super) mod gaps;
pub(super) mod job;
pub(super) mod jobs;
pub(super) mod order;
pub(super) mod pause;
pub(super) mod plan;
pub(super) mod requests;
mod reruns;
mod timers;
