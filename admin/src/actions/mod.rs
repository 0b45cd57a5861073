//! What an operator can have done. Every action is counted, and then run on what was counted.

pub(crate) mod action;
pub(crate) mod counted;
pub(crate) mod outcome;
pub(crate) mod plan;
pub(crate) mod run;
pub(crate) mod state;
pub(crate) mod steps;
mod wording;
