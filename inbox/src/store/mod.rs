//! All of the inbox's SQL, with one home for each table. Nothing here decides or logs anything.

pub(crate) mod attempts;
pub(crate) mod clock;
pub(crate) mod config;
pub(crate) mod gaps;
pub(crate) mod handle;
pub(crate) mod history;
pub(crate) mod identity;
pub(crate) mod ids;
pub(crate) mod offsets;
pub(crate) mod reports;
pub(crate) mod reruns;
pub(crate) mod server;
pub(crate) mod set_aside;
pub(crate) mod sharing;
