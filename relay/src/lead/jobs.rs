//! What the leader's loop has done beside it: fetching and publishing batches, and firing timers.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    time::timeout,
};
use uuid::Uuid;

use super::step_size::StepSize;
use crate::{
    error::Error,
    fault::{Fault, step},
    publish::{Publisher, Worker},
    share::{Seat, Share},
    store::{Claim, FireRequest, Fired, Store},
};

/// After this much silence, the memory of the last batches is given back.
const KEEP_BUFFERS: Duration = Duration::from_secs(2);

/// Work for the second connection.
pub(super) enum Job {
    /// In a fleet, a batch of full size comes with its seat.
    Fetch(Claim, Option<Arc<Seat>>),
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
    Failed(Fault),
}

/// Runs jobs in order on the connection `fetch`, and hands each batch to the Kafka thread.
///
/// In a fleet, `fetch` is the outbox's only connection, and a backlog borrows another from `spare`.
pub(super) async fn run_jobs(
    mut queued: UnboundedReceiver<Job>,
    fetch: &Store,
    mut spare: Option<Share>,
    steps: &StepSize,
    worker: &Worker<Publisher>,
    reporter: &UnboundedSender<Report>,
) -> Result<(), Fault> {
    let (to_reuse, mut spent) = mpsc::unbounded_channel();
    let (mut borrowed, reuses_memory) = (None, spare.is_none());
    loop {
        let job = match timeout(KEEP_BUFFERS, queued.recv()).await {
            Ok(Some(job)) => job,
            Ok(None) => return Ok(()),
            Err(_) => {
                while spent.try_recv().is_ok() {}
                continue;
            }
        };
        borrowed.take_if(|store: &mut Store| store.must_make_way());
        if matches!(job, Job::Fetch(_, Some(_)))
            && borrowed.is_none()
            && let Some(seat) = spare.as_ref().and_then(Share::try_take)
        {
            borrowed = Store::connect(&fetch.config, Some(seat)).await.ok();
            // The server may have no room. One connection is only slower.
            spare.take_if(|_| borrowed.is_none());
        }
        let fetch = borrowed.as_ref().unwrap_or(fetch);
        let (claim, seat) = match job {
            Job::Fetch(claim, seat) => (claim, seat),
            Job::FireTimers(request) => {
                let fired = fetch.fire_timers(request).await;
                step("fired");
                let _ = reporter.send(Report::TimersFired(fired));
                continue;
            }
        };
        let token = claim.token;
        let batch = async { Ok(fetch.fetch(claim, spent.try_recv().ok()).await?) };
        let mut batch = steps.time(batch).await?;
        step("fetched");
        let (reporter, to_reuse) = (reporter.clone(), to_reuse.clone());
        worker.submit(move |publisher: &mut Publisher| {
            let result = publisher.publish(&mut batch);
            // Before the report, which sets off the next fetch.
            reuses_memory.then(move || to_reuse.send(batch).ok());
            drop(seat);
            let report =
                result.map_or_else(KafkaReport::Failed, |()| KafkaReport::Published(token));
            let _ = reporter.send(Report::Kafka(report));
            if publisher.is_spent() {
                let _ = reporter.send(Report::Kafka(KafkaReport::Failed(Fault::ProducerSpent)));
            }
        });
    }
}
