//! What could not be published or handled: the outbox's events, and consumers' messages.

pub(crate) mod behind;
pub(crate) mod causes;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod list;
pub(crate) mod matching;
pub(crate) mod messages;
