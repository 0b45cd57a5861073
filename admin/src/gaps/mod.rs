//! Offsets that a consumer never read, or cannot read.

pub(crate) mod calls;
pub(crate) mod change;
pub(crate) mod gap;
