//! What the leader does. `term.rs` calls `recover.rs`, and then `pipeline.rs`.

mod held_topics;
mod holds;
mod jobs;
mod lanes;
mod leader;
mod pipeline;
mod poll_schedule;
mod record_batches;
mod recover;
mod settle;
mod step_size;
mod term;
mod timers;

pub(crate) use leader::Leader;
pub(crate) use term::{Stores, lead};
