//! Compares a topic with itself, and with the kept events.

mod compare;
mod judge;
mod kept;
mod partitioner;
pub(crate) mod report;
pub(crate) mod run;
mod scan;
mod topic;
