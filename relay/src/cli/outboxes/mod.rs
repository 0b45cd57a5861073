//! The file that `--outboxes` names.

mod entry;
mod file;

pub(super) use entry::Entry;
pub(super) use file::{Listed, OutboxesFile};
