//! Runs a consumer's handler: keys in parallel, each key in order. It knows no Kafka client.
//!
//! A [`Source`] puts records in the `queue`. `jobs` takes them from there, and makes an `attempt`
//! at each. If that fails, `blame` decides what follows, and `report` tells operators. All of that
//! is one [`Session`], which starts afresh whenever Postgres may have lost work.

mod attempt;
mod blame;
mod config;
mod context;
mod jobs;
mod maintenance;
mod queue;
mod report;
mod run;
mod session;

pub(crate) use self::{
    attempt::{
        handler::{Handler, Handling, InTransaction},
        run::deliver,
    },
    config::Config,
    context::{Context, Definition},
    queue::{
        job::AssignmentId,
        partition::{Load, Partition},
    },
    report::activity::Trouble,
    run::{Source, run_until},
    session::Session,
};
pub use self::{jobs::stepper::Stepper, report::health::Health};
