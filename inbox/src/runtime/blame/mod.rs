//! Whose fault a failure is, and so what follows it. `decide` has the rules, and the other files
//! gather evidence for them.

pub(super) mod blocked;
pub(super) mod crash_guard;
pub(super) mod decide;
pub(super) mod sentinel;
