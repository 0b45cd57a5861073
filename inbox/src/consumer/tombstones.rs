//! What a consumer does with records that have no payload.

use crate::{message::Message, runtime::Handler, telemetry};

/// What to do with a *tombstone*: a record without a payload, which deletes its key.
///
/// Under either choice, a tombstone that has no id of its own is known by its position. So Kafka's
/// redelivery of it is a duplicate, and a producer's resend is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tombstones {
    /// The handler gets it, in its key's order.
    Handle,
    /// It is counted, and the handler never sees it.
    Skip,
}

pub(super) fn skipping(handler: Handler) -> Handler {
    match handler {
        Handler::InTransaction(handler) => {
            let handler = std::sync::Arc::new(handler);
            Handler::InTransaction(Box::new(move |tx, messages| {
                let others: Vec<_> = messages
                    .iter()
                    .filter(|message| !is_skipped(message))
                    .cloned()
                    .collect();
                let handler = handler.clone();
                Box::pin(async move {
                    if others.is_empty() {
                        Ok(())
                    } else {
                        handler(tx, &others).await
                    }
                })
            }))
        }
        Handler::AtMostOnce(effect) => {
            Handler::AtMostOnce(Box::new(move |message| match is_skipped(message) {
                true => Box::pin(async { Ok(()) }),
                false => effect(message),
            }))
        }
    }
}

/// Counts it if so.
pub(crate) fn is_skipped(message: &Message) -> bool {
    if let (None, Some(consumer)) = (message.payload(), &message.consumer) {
        telemetry::skipped(consumer, &message.record.topic, "tombstone");
    }
    message.payload().is_none()
}
