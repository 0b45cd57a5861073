//! What the leader does. `term.rs` calls `recover.rs`, and then `pipeline.rs`.

mod doubts;
mod held_topics;
mod holds;
mod jobs;
mod leader;
mod pace;
mod pipeline;
mod poll_schedule;
mod producers;
mod recover;
mod settle;
mod step_size;
mod term;
mod timers;
mod tracks;

pub(crate) use leader::Leader;
pub(crate) use pace::{BatchSize, Fetcher, FullPace, Pace};
