//! Many outboxes, relayed by a few processes. Kafka's consumer group says which process tries which
//! outbox. The lease, the stamp and fencing keep each one safe, whatever the group says.

mod builder;
mod group;
mod health;
mod outboxes;
mod run;
mod tenant;

pub use builder::FleetBuilder;
#[cfg(feature = "cli")]
pub(crate) use builder::{DEFAULT_BACKLOGS, DEFAULT_CONNECTIONS, DEFAULT_PRODUCERS};
pub use health::FleetHealth;
pub use outboxes::Outboxes;
#[cfg(feature = "cli")]
pub(crate) use outboxes::{Entry, List};
pub use run::Fleet;
