//! One statement in a transaction of its own, in one round trip.
//!
//! An autocommit statement cannot choose its isolation level or its timeout. So BEGIN, the statement
//! and COMMIT are queued together, and the server needs nothing more from the client to finish.

use std::{future::poll_fn, pin::pin, sync::Arc};

use futures_util::{TryStreamExt, future};
use parking_lot::Mutex;
use tokio_postgres::{Client, Error, SimpleQueryStream};

use crate::DatabaseError;

/// Keeps a connection from writing while requests are queued, so that they go out in one write.
/// Otherwise a process that freezes between two of them keeps its locks.
#[derive(Clone, Default)]
pub struct Cork(Arc<Mutex<()>>);

impl Cork {
    /// Runs the future that drives the connection's socket.
    pub async fn drive<F: Future>(self, connection: F) -> F::Output {
        let mut connection = pin!(connection);
        poll_fn(|context| self.hold(|| connection.as_mut().poll(context))).await
    }

    fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        let _held = self.0.lock();
        work()
    }
}

/// A client outside any transaction, on which each statement gets one of its own.
#[derive(Clone, Copy)]
pub struct Standalone<'a> {
    /// It is outside a transaction again after each statement, also if the future is dropped.
    pub client: &'a Client,
    /// From [`Limits::begin`](crate::Limits::begin).
    pub begin: &'a str,
    /// The driver writes a request above 8 KiB by itself, cork or not. The limit on idling covers that.
    pub cork: Option<&'a Cork>,
}

impl Standalone<'_> {
    /// `statement` must queue its one request when it is first polled, as typed calls do.
    pub(crate) async fn enclose(
        self,
        statement: impl Future<Output = Result<(), DatabaseError>>,
    ) -> Result<(), DatabaseError> {
        let send = async |sql| finish(self.client.simple_query_raw(sql).await?).await;
        let mut all = pin!(future::join3(send(self.begin), statement, send("commit")));
        // The first poll queues all three requests in order, so only that one needs the cork.
        let mut cork = self.cork;
        let answers = poll_fn(|context| match cork.take() {
            Some(cork) => cork.hold(|| all.as_mut().poll(context)),
            None => all.as_mut().poll(context),
        });
        // After an error, COMMIT rolls back. Waiting for that leaves the connection idle.
        let (begun, done, committed) = answers.await;
        begun?;
        done?;
        Ok(committed?)
    }
}

async fn finish(answer: SimpleQueryStream) -> Result<(), Error> {
    answer.try_for_each(|_| future::ok(())).await
}
