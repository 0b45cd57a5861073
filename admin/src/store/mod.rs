//! An operator's statements on the outbox's tables, with one file for each table.
//!
//! Callers read the columns by name. The inbox's tables have their home in `oncebox_inbox::store`.

pub(crate) mod holds;
pub(crate) mod kept;
pub(crate) mod lease;
pub(crate) mod outbox;
pub(crate) mod timers;
pub(crate) mod traced;
