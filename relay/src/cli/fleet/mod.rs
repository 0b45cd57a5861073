//! The commands that take all the outboxes in a file.

mod check;
mod follow;
mod migrate;
mod relay;
mod status;

pub(super) use check::check;
pub(super) use migrate::migrate;
pub(super) use relay::relay;
pub(super) use status::{admins, status};
