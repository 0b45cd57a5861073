//! What could not be published or handled: the outbox's events, and consumers' messages.

pub(crate) mod behind;
pub(crate) mod causes;
pub(crate) mod chosen;
pub(crate) mod event;
pub(crate) mod events;
pub(crate) mod filter;
pub(crate) mod message;
pub(crate) mod messages;
