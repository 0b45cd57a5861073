//! What could not be published or handled: the outbox's events, and consumers' messages.

pub(crate) mod event;
pub(crate) mod events;
pub(crate) mod filter;
pub(crate) mod message;
pub(crate) mod messages;
