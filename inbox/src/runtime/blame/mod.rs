//! Whose fault a failure is, and so what follows it.

pub(super) mod blocked;
pub(super) mod crash_guard;
pub(super) mod decide;
pub(super) mod sentinel;
