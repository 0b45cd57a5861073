//! All SQL on the inbox's tables, with one home for each. Nothing here decides or logs anything.
//!
//! The public part is for `oncebox-admin` and `oncebox-testkit`, and can change in any release. It runs
//! on their own connections, through [`Runner`]. Where it returns rows, they read the columns by name.

pub(crate) mod attempts;
pub(crate) mod config;
pub mod gaps;
pub(crate) mod handle;
pub mod history;
pub(crate) mod identity;
pub(crate) mod ids;
pub mod known_ids;
pub mod offsets;
pub mod pruning;
pub mod reports;
pub mod reruns;
mod runner;
pub(crate) mod server;
pub mod set_aside;
pub(crate) mod sharing;

pub use config::check_name;
pub use runner::{Author, Runner};
