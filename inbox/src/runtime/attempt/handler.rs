//! The kinds of handler, and how one is run.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use oncebox_core::lineage::Lineage;
use tracing::{Instrument, Span};

use crate::{
    failure::Failure,
    message::Message,
    store::{handle::SessionStore, reruns},
    telemetry,
    transaction::Tx,
};

pub(crate) type Handling<'a> = BoxFuture<'a, Result<(), Failure>>;
pub(crate) type InTransaction =
    dyn for<'a> Fn(&'a mut Tx<'_>, &'a [Message]) -> Handling<'a> + Send + Sync;
pub(crate) type Effect = dyn for<'a> Fn(&'a Message) -> Handling<'a> + Send + Sync;

pub(crate) enum Handler {
    InTransaction(Box<InTransaction>),
    AtMostOnce(Box<Effect>),
}

impl Handler {
    pub(crate) fn is_at_most_once(&self) -> bool {
        matches!(self, Self::AtMostOnce(_))
    }
}

/// A handler in its transaction, with what the outbox must know about its messages.
pub(crate) struct Call<'a> {
    pub(crate) store: &'a SessionStore,
    pub(crate) handler: &'a InTransaction,
    pub(crate) salt: &'a [u8],
    pub(crate) is_batch: bool,
}

impl Call<'_> {
    /// Calls the handler once.
    pub(crate) async fn once(&self, tx: &mut Tx<'_>, messages: &[Message]) -> Result<(), Failure> {
        let parents = messages.iter().map(|message| message.as_parent(self.salt));
        let mut parents: Vec<_> = parents.collect();
        if messages.iter().any(Message::is_rerun) {
            let earlier = reruns::begin(self.store, tx, messages).await?;
            for (parent, kinds) in parents.iter_mut().zip(earlier) {
                parent.earlier_timers = kinds;
            }
        }
        let inbox = (
            self.store.config.schema.clone(),
            self.store.config.name.clone(),
        );
        let lineage = Lineage::new(&tx.connection(), Some(inbox), parents, self.is_batch);
        lineage
            .during(async { (self.handler)(tx, messages).await })
            .await
    }
}

/// Runs the user's code in its span, under the timeout, and turns a panic into a failure.
pub(crate) async fn supervise(
    consumer: &Arc<str>,
    timeout: Duration,
    messages: &[Message],
    handling: Handling<'_>,
) -> Result<(), Failure> {
    let started = Instant::now();
    let handling = AssertUnwindSafe(handling).catch_unwind();
    let result = tokio::time::timeout(timeout, handling)
        .instrument(span_for(consumer, messages))
        .await;
    telemetry::handler_time(consumer, started.elapsed());
    match result {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(Failure::retry(format!(
            "the handler panicked: {}",
            panic_text(&*panic)
        ))),
        Err(_) => Err(Failure::retry(format!(
            "the handler took longer than its timeout of {timeout:?}"
        ))),
    }
}

pub(crate) fn span_for(consumer: &str, messages: &[Message]) -> Span {
    let [message] = messages else {
        return batch_span(consumer, messages);
    };
    let span = tracing::info_span!(
        "oncebox.handle",
        otel.kind = "consumer",
        consumer,
        topic = message.topic(),
        partition = message.partition(),
        offset = message.offset(),
    );
    #[cfg(feature = "opentelemetry")]
    oncebox_core::trace_context::adopt(&span, &message.record.headers);
    span
}

fn batch_span(consumer: &str, messages: &[Message]) -> Span {
    let span = tracing::info_span!("oncebox.handle_batch", consumer, messages = messages.len());
    // A batch belongs to many traces, so it is linked to a span in each.
    if cfg!(feature = "opentelemetry") && !span.is_disabled() {
        for message in messages
            .iter()
            .filter(|m| m.header("traceparent").is_some())
        {
            let in_trace = span_for(consumer, std::slice::from_ref(message));
            span.follows_from(in_trace.id());
        }
    }
    span
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
