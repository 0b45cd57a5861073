//! The Kafka consumer.
//!
//! A thread polls Kafka and puts records on the [`board`]. Workers take jobs from it, oldest first
//! and one at a time for each key, and run them through the [`engine`]. A second thread notes the
//! finished offsets in Postgres, then commits them to the group. All of that is one [`session`],
//! which starts afresh whenever Postgres may have lost work.

mod at_most_once;
mod attempt;
mod blocked;
mod board;
mod brokers;
mod builder;
mod claims;
mod continuity;
mod crashes;
mod engine;
mod floor;
mod gaps;
mod handler;
mod id_source;
mod kafka;
mod notes;
mod offsets;
mod opening;
mod partition;
mod placement;
mod replay;
mod retry;
mod session;
mod set_aside;
mod shared;
mod witness;

use std::{fmt, sync::Arc};

pub use builder::ConsumerBuilder;
pub use handler::SendHandler;
pub use id_source::{IdSource, InvalidIdSource};
use tokio_util::sync::CancellationToken;

use self::{builder::Settings, crashes::Traces, engine::Engine, handler::Handler};
use crate::{Error, ErrorKind, Inbox, Message, Outcome, Pool, inbox::Store};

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
pub struct Consumer(Arc<Definition>);

struct Definition {
    store: Store,
    settings: Settings,
    handler: Handler,
    traces: Traces,
}

impl Consumer {
    /// Starts a consumer's settings. Its group is named after the inbox.
    pub fn builder<P: Pool>(inbox: Inbox<P>, brokers: impl Into<String>) -> ConsumerBuilder<P> {
        ConsumerBuilder::new(inbox, brokers.into())
    }

    /// Consumes until `shutdown` completes, then finishes the handlers that have begun and commits
    /// their offsets, within the [grace period](ConsumerBuilder::grace_period).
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
        let mut sessions = std::pin::pin!(session::run_until(&self.0, &stop));
        tokio::select! {
            result = &mut sessions => return result,
            _ = shutdown => stop.cancel(),
        }
        sessions.await
    }

    /// Makes one attempt at `message` with this consumer's handler, id source and window, without
    /// Kafka. For your tests.
    ///
    /// # Errors
    /// Whatever made the attempt fail; the message is not retried or set aside for it.
    /// [`ErrorKind::SetAside`] if its key is held, or an at-most-once effect was rejected or is in doubt.
    pub async fn deliver(&self, message: Message) -> Result<Outcome<()>, Error> {
        let engine = Engine::new(self.0.clone(), None);
        let tally = engine.attempt(&[message.record], &mut None, &[]).await?;
        if tally.processed + tally.duplicates == 0 {
            let problem =
                "the message is set aside: `Inbox::failed` lists it, or the one that holds its key";
            return Err(Error::new(ErrorKind::SetAside, problem));
        }
        Ok(if tally.processed > 0 {
            Outcome::Processed(())
        } else {
            Outcome::Duplicate
        })
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("name", &self.0.store.records.name)
            .field("topics", &self.0.settings.topics)
            .finish_non_exhaustive()
    }
}
