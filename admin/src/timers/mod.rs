//! The timers that have not fired.

pub(crate) mod calls;
pub(crate) mod change;
pub(crate) mod summary;
pub(crate) mod timer;
