//! The state of the relay, the outbox and the consumers, and the one judgement of what is wrong with it.

#[cfg_attr(not(feature = "console"), allow(dead_code))]
pub(crate) mod concerns;
mod figures;
pub(crate) mod judge;
pub(crate) mod pause_note;
mod read;
mod relay;

pub use concerns::Concern;
pub use figures::{OpenTransaction, PendingTopic, Status};
pub(crate) use read::pending;
pub use relay::RelayStatus;
