//! What the leader does. `term.rs` calls `recover.rs`, and then `pipeline.rs`.
//!
//! In a fleet, `rest.rs` comes first, and `turn.rs` ends the term when others need its producer.

mod doubts;
mod held_topics;
mod holds;
mod jobs;
mod lanes;
mod leader;
mod pipeline;
mod poll_schedule;
mod record_batches;
mod recover;
mod rest;
mod settle;
mod step_size;
mod term;
mod timers;
mod turn;

pub(crate) use leader::Leader;
pub(crate) use rest::{PEEK_INTERVAL, rest};
pub(crate) use term::{Stores, begin_term, lead};
