//! Runs a consumer's handler: keys in parallel, each key in order. It knows no Kafka client.
//!
//! A [`Source`] puts records in the buffer. Workers take jobs from it, oldest first and one at a
//! time for each key, and the executor takes each one step towards being durable in Postgres. All
//! of that is one [`Session`], which starts afresh whenever Postgres may have lost work.

mod activity;
mod at_most_once;
mod attempt;
mod blocked;
mod buffer;
mod call;
mod claim;
mod config;
mod context;
mod crash_guard;
mod doubtful_copies;
mod executor;
mod handler;
mod health;
mod identity;
mod maintenance;
mod offsets;
mod outages;
mod partition;
mod pause;
mod report;
mod retry;
mod run;
mod scheduler;
mod sentinel;
mod session;
mod state;
mod stepper;
mod tally;
mod waiting;
mod workers;

pub(crate) use self::{
    activity::Trouble,
    attempt::deliver,
    buffer::AssignmentId,
    config::Config,
    context::{Context, Definition},
    handler::{Handler, Handling, InTransaction},
    identity::Known,
    offsets::Load,
    partition::Partition,
    run::{Source, run_until},
    session::Session,
};
pub use self::{health::Health, stepper::Stepper};
