//! The relay's side of Postgres.

mod batch;
mod connection;
mod hint;
mod lease;
mod leased_outbox;
mod maintenance;
mod recorded;
mod timers;

pub(crate) use batch::{Batch, Event};
pub(crate) use connection::Store;
pub(crate) use hint::Hint;
pub(crate) use lease::{Glimpse, Identity, Lease, Watch};
pub(crate) use leased_outbox::{Claim, ClaimRequest, LeasedOutbox, Scope};
pub(crate) use maintenance::{Allowed, Chores, clear_gauges, maintenance};
pub(crate) use recorded::State;
pub(crate) use timers::{FireRequest, Fired, TimerHint, TimerLook};
