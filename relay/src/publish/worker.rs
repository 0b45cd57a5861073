//! A thread for librdkafka's blocking calls. Even dropping a client can block.

use std::{sync::Arc, time::Duration};

use oncebox_connect::kafka::Cancellation;
use tokio::sync::{mpsc, oneshot, watch};

use crate::fault::Fault;

/// Stands for something scarce that is lent to the leader. Dropping its last clone gives that back.
pub(crate) type Guard = Arc<dyn Send + Sync>;

type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

/// Runs jobs in order on state that lives and dies on the worker's thread.
pub(crate) struct Worker<S> {
    jobs: mpsc::UnboundedSender<Job<S>>,
    cancellation: Cancellation,
}

/// Counts worker threads. A process that exits while one tears down TLS can crash.
#[derive(Default)]
pub(crate) struct Threads(watch::Sender<()>);

impl Threads {
    /// Starts a thread whose state comes from `open`. The future gives the rest of its result.
    /// The thread keeps `guard` until its state is gone.
    pub(crate) fn spawn<S: 'static, T: Send + 'static>(
        &self,
        guard: Option<Guard>,
        open: impl FnOnce(Cancellation) -> Result<(S, T), Fault> + Send + 'static,
    ) -> Result<(Worker<S>, impl Future<Output = Result<T, Fault>>), Fault> {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job<S>>();
        let (reply, opened) = oneshot::channel();
        let worker = Worker {
            jobs,
            cancellation: Cancellation::default(),
        };
        let (alive, cancellation) = (self.0.subscribe(), worker.cancellation.clone());
        let span = tracing::Span::current();
        let run = move || {
            let _kept = (alive, guard, span.entered());
            match open(cancellation) {
                Ok((mut state, value)) => {
                    let _ = reply.send(Ok(value));
                    while let Some(job) = queue.blocking_recv() {
                        job(&mut state);
                    }
                }
                Err(fault) => drop(reply.send(Err(fault))),
            }
        };
        let spawned = std::thread::Builder::new()
            .name("oncebox-kafka".into())
            .spawn(run);
        spawned.map_err(|error| {
            Fault::kafka(format_args!("cannot start a thread for Kafka: {error}"))
        })?;
        Ok((worker, async {
            opened.await.unwrap_or_else(|_| Err(died()))
        }))
    }

    pub(crate) async fn wait_for_all(&self, timeout: Duration) {
        let _ = tokio::time::timeout(timeout, self.0.closed()).await;
    }
}

impl<S> Worker<S> {
    /// Queues a job. If the thread has died, [`Self::death`] says so.
    pub(crate) fn submit(&self, job: impl FnOnce(&mut S) + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }

    /// Queues a job, and waits for its result.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (reply, result) = oneshot::channel();
        self.submit(move |state| drop(reply.send(job(state))));
        result.await.unwrap_or_else(|_| Err(died()))
    }

    pub(crate) async fn death(&self) -> Fault {
        self.jobs.closed().await;
        died()
    }
}

impl<S> Drop for Worker<S> {
    fn drop(&mut self) {
        self.cancellation.cancel();
    }
}

fn died() -> Fault {
    Fault::kafka("the thread that talks to Kafka has died")
}
