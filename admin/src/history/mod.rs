//! The record of what operators have done.

pub(crate) mod list;
pub(crate) mod record;
