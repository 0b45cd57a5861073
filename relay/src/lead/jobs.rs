//! What the leader's loop has done beside it: fetching and publishing batches, and firing timers.

use std::time::Duration;

use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::timeout,
};
use uuid::Uuid;

use super::{pace::Fetcher, step_size::StepSize};
use crate::{
    error::Error,
    fault::{Fault, step},
    publish::{Guard, Publisher, Worker},
    store::{Claim, FireRequest, Fired},
};

/// After this much silence, the memory of the last batches is given back.
const KEEP_BUFFERS: Duration = Duration::from_secs(2);

/// Work for the second connection.
pub(super) enum Job {
    Fetch(Claim, Option<Guard>),
    FireTimers(FireRequest),
}

/// The channel needs no bound: at most two batches, one lookup and one firing are out.
pub(super) enum Report {
    Kafka(KafkaReport),
    TimersFired(Result<Fired, Error>),
}

pub(super) enum KafkaReport {
    Published(Uuid),
    TopicsFound(Vec<String>),
    /// With what to tell of a quota, if one has held the producer back.
    Failed(Fault, Option<String>),
}

impl KafkaReport {
    pub(super) fn failed(fault: Fault, publisher: &Publisher) -> Self {
        Self::Failed(fault, publisher.throttling())
    }
}

/// Runs jobs in order, and hands each batch to the Kafka thread.
pub(super) async fn run_jobs<F: Fetcher>(
    mut queued: UnboundedReceiver<Job>,
    mut fetcher: F,
    steps: &StepSize,
    worker: &Worker<Publisher>,
    reporter: &UnboundedSender<Report>,
) -> Result<(), Fault> {
    let (to_reuse, mut spent) = mpsc::unbounded_channel();
    loop {
        let job = match timeout(KEEP_BUFFERS, queued.recv()).await {
            Ok(Some(job)) => job,
            Ok(None) => return Ok(()),
            Err(_) => {
                while spent.try_recv().is_ok() {}
                continue;
            }
        };
        let (claim, guard) = match job {
            Job::Fetch(claim, guard) => (claim, guard),
            Job::FireTimers(request) => {
                let fired = fetcher.store(None).await.fire_timers(request).await;
                step("fired");
                let _ = reporter.send(Report::TimersFired(fired));
                continue;
            }
        };
        let (token, fetch) = (claim.token, fetcher.store(guard.as_ref()).await);
        let batch = fetch.fetch(claim, spent.try_recv().ok());
        let mut batch = steps.time(batch).await?;
        step("fetched");
        let (reporter, to_reuse) = (reporter.clone(), to_reuse.clone());
        worker.submit(move |publisher: &mut Publisher| {
            let result = publisher.publish(&mut batch);
            // Before the report, which sets off the next fetch.
            F::KEEPS_BUFFERS.then(move || to_reuse.send(batch).ok());
            drop(guard);
            let report = match result {
                Ok(()) => KafkaReport::Published(token),
                Err(fault) => KafkaReport::failed(fault, publisher),
            };
            let _ = reporter.send(Report::Kafka(report));
            if publisher.is_spent() {
                let report = KafkaReport::failed(Fault::ProducerSpent, publisher);
                let _ = reporter.send(Report::Kafka(report));
            }
        });
    }
}
