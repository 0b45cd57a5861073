//! Many outboxes, relayed by a few processes. Kafka's consumer group says which process tries which
//! outbox. The lease, the stamp and fencing keep each one safe, whatever the group says.
//!
//! Each outbox has the plain relay's supervisor and leader, which `host.rs` and `turn.rs` hold to its share.

mod builder;
mod group;
mod health;
mod host;
mod outboxes;
mod rest;
mod run;
mod share;
mod tenant;
mod turn;

pub use builder::FleetBuilder;
#[cfg(feature = "cli")]
pub(crate) use builder::{DEFAULT_BACKLOGS, DEFAULT_CONNECTIONS, DEFAULT_PRODUCERS};
pub use health::FleetHealth;
pub use outboxes::Outboxes;
#[cfg(feature = "cli")]
pub(crate) use outboxes::{Entry, List};
pub use run::Fleet;
