//! A consumer that is ready to run.

use std::fmt;

use futures_util::future::BoxFuture;
use oncebox_core::{ServicePart, Stop};
use tokio_util::sync::CancellationToken;

use crate::{
    error::{BoxError, Error},
    kafka::KafkaSource,
    message::Message,
    process::Outcome,
    runtime::{self, Definition, Health, Stepper},
};

/// Runs a handler once for each message of some Kafka topics: keys in parallel, each key in order.
///
/// ```no_run
/// use oncebox_inbox::{Consumer, Inbox};
///
/// # async fn example(pool: deadpool_postgres::Pool) -> Result<(), oncebox_inbox::Error> {
/// # let shutdown = std::future::pending::<()>();
/// Consumer::builder(Inbox::new(pool, "catalog"), "localhost:9092")
///     .topic("product-created")
///     .build(async |tx, message| {
///         let title: String = message.json()?;
///         tx.execute("insert into products (title) values ($1)", &[&title]).await?;
///         Ok(())
///     })?
///     .run(shutdown)
///     .await
/// # }
/// ```
#[derive(Clone)]
pub struct Consumer {
    pub(super) definition: Definition,
    pub(super) source: KafkaSource,
}

impl Consumer {
    /// Consumes until `shutdown` completes, then finishes the handlers that have begun and commits
    /// their offsets, within the [grace period](crate::ConsumerBuilder::grace_period).
    ///
    /// Outages of Postgres or Kafka are waited out, also at the start.
    ///
    /// # Errors
    /// Only when an operator must act: a missing schema or grant, or a restored database whose
    /// missing work cannot be redone.
    pub async fn run(&self, shutdown: impl Future) -> Result<(), Error> {
        let stop = CancellationToken::new();
        // Also stops the Kafka threads if this future is dropped.
        let _stop_on_drop = stop.clone().drop_guard();
        // Boxed, or the caller's future could nest more deeply than the compiler allows.
        let mut sessions = Box::pin(runtime::run_until(&self.definition, &self.source, &stop));
        tokio::select! {
            result = &mut sessions => return result,
            _ = shutdown => stop.cancel(),
        }
        sessions.await
    }

    /// A live view for a readiness probe. Take it before or while the consumer runs.
    pub fn health(&self) -> Health {
        self.definition.health.clone()
    }

    /// Makes one attempt at `message` with this consumer's handler, id source and window, without
    /// Kafka. For your tests.
    ///
    /// # Errors
    /// Whatever made the attempt fail; the message is not retried or set aside for it.
    /// [`ErrorKind::SetAside`](crate::ErrorKind::SetAside) if its key is held, or an at-most-once effect was rejected or is in doubt.
    pub async fn deliver(&self, message: Message) -> Result<Outcome<()>, Error> {
        Box::pin(runtime::deliver(&self.definition, message.record)).await
    }

    /// For the test kit.
    #[doc(hidden)]
    pub fn stepper(&self) -> Stepper {
        Stepper::new(&self.definition)
    }
}

impl ServicePart for Consumer {
    fn run_until(self, stop: Stop) -> BoxFuture<'static, Result<(), BoxError>> {
        Box::pin(async move { Ok(self.run(stop).await?) })
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("name", &self.definition.store.config.name)
            .field("topics", &self.definition.config.topics)
            .finish_non_exhaustive()
    }
}
