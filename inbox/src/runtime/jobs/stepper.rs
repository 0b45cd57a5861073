//! The job loop for the test kit: one job at a time, and with no waiting.
//!
//! It runs on a session's own queues. Only the tasks and their sleeps are left out.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use oncebox_core::Schema;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    job_loop::{self, Queue, Worker},
    set_aside::{Lane, Shared},
};
use crate::{
    error::{Error, ErrorKind},
    failure::Failure,
    message::Message,
    prune::prune,
    runtime::{
        attempt::handler::Handler,
        context::{Context, Definition},
        queue::{
            job::{Job, Step},
            partition::Partition,
        },
        session::Session,
    },
    store::{server, set_aside::waiting},
};

/// After this many outages in a row, a message waits to be woken.
const OUTAGES_TRIED: u32 = 10;

#[allow(missing_docs, missing_debug_implementations, reason = "internal")]
pub struct Stepper {
    definition: Definition,
    session: Arc<Session<()>>,
    /// The set-aside lane that ran last.
    lane: Option<Lane<()>>,
    /// They keep their lanes, as a job does that waits for its next attempt.
    stalled_jobs: Vec<Job>,
    stalled_lanes: BTreeMap<Vec<u8>, Job>,
}

#[allow(missing_docs, reason = "internal")]
impl Stepper {
    pub(crate) fn new(definition: &Definition) -> Self {
        let activity = definition.new_activity();
        activity.gate.set(false);
        let context = Arc::new(Context::new(definition, activity, None));
        let session = Arc::new(Session::new(context, &CancellationToken::new()));
        for topic in &definition.config.topics {
            session
                .buffer()
                .assign(Partition::new(topic.as_str().into(), 0, 0, ()));
        }
        Self {
            definition: definition.clone(),
            session,
            lane: None,
            stalled_jobs: Vec::new(),
            stalled_lanes: BTreeMap::new(),
        }
    }

    /// Rolls back the first transaction in which each message's handler succeeds. That spends no attempt.
    #[must_use]
    pub fn failing_first_commits(self) -> Self {
        let (mut definition, failed) = (self.definition, Arc::<Mutex<HashSet<_>>>::default());
        if !definition.handler.is_at_most_once() {
            let inner = definition.handler.clone();
            definition.handler = Arc::new(Handler::InTransaction(Box::new(move |tx, messages| {
                let (inner, failed) = (inner.clone(), failed.clone());
                Box::pin(async move {
                    if let Handler::InTransaction(handler) = &*inner {
                        handler(tx, messages).await?;
                    }
                    let mut failed = failed.lock();
                    let before = failed.len();
                    failed.extend(
                        messages
                            .iter()
                            .map(|message| (message.record.topic.clone(), message.offset())),
                    );
                    match failed.len() > before {
                        true => Err(Failure {
                            kind: ErrorKind::Conflict,
                            source: "the test kit failed this commit".into(),
                        }),
                        false => Ok(()),
                    }
                })
            })));
        }
        Self::new(&definition)
    }

    pub fn name(&self) -> &str {
        &self.definition.store.config.name
    }

    pub fn schema(&self) -> &Schema {
        &self.definition.store.config.schema
    }

    pub fn topics(&self) -> &[String] {
        &self.definition.config.topics
    }

    pub fn batch_size(&self) -> usize {
        self.definition.config.batch_size
    }

    pub async fn database(&self) -> Result<String, Error> {
        server::database(&self.definition.store).await
    }

    pub async fn prune(&self) -> Result<(), Error> {
        prune(&self.definition.store).await.map(drop)
    }

    /// It must be on partition 0 of one of the topics.
    pub fn push(&self, message: &Message) {
        self.session
            .scheduler
            .push(message.record.clone(), Duration::ZERO);
    }

    /// Takes the oldest job that can run to its end, or until it is split or stalled, and returns its last message.
    pub async fn step(&mut self) -> Option<Message> {
        let job = self.session.buffer().take()?;
        let (last, stalled) =
            OneJob::run(&self.session, &mut Worker::new(&self.session), job).await;
        self.stalled_jobs.extend(stalled);
        Some(last)
    }

    /// The same for set-aside messages that nothing holds any more.
    pub async fn step_set_aside(&mut self) -> Result<Option<Message>, Error> {
        let (session, stalled_lanes) = (&self.session, &mut self.stalled_lanes);
        let (store, partitions) = (&session.context.store, session.buffer().served_partitions());
        let most = stalled_lanes.len() + 1;
        let names = waiting::runnable_lanes(store, &partitions, &[], most, false).await?;
        let Some(name) = names
            .into_iter()
            .find(|name| !stalled_lanes.contains_key(name))
        else {
            return Ok(None);
        };
        self.lane.take_if(|lane| lane.name != name);
        let new_lane = || Lane::new(session.clone(), Shared::new(1), name.clone());
        let lane = self.lane.get_or_insert_with(new_lane);
        let Some(job) = lane.read(false).await? else {
            // Reading has emptied the lane or left it to an operator, and another may have work.
            return Box::pin(self.step_set_aside()).await;
        };
        let (last, stalled) = OneJob::run(session, lane, job).await;
        stalled_lanes.extend(stalled.map(|job| (name, job)));
        Ok(Some(last))
    }

    /// Lets the stalled messages try again.
    pub fn wake(&mut self) {
        self.lane = None;
        self.stalled_lanes.clear();
        for job in self.stalled_jobs.drain(..) {
            self.session.scheduler.put_back(job, true);
        }
    }

    /// Each message that waits for an outage to end, and what it last met.
    pub fn stalled(&self) -> impl Iterator<Item = (Message, String)> {
        let jobs = self.stalled_jobs.iter().chain(self.stalled_lanes.values());
        jobs.flat_map(|job| &job.entries).map(|entry| {
            let text = entry.failing.as_ref().map(|failing| failing.text());
            (Message::of(entry.record.clone()), text.unwrap_or_default())
        })
    }
}

/// Hands out one job of `queue`, and does so again at once where `queue` would have waited.
struct OneJob<'a, Q> {
    queue: &'a mut Q,
    job: Option<Job>,
    outages: u32,
}

impl<'a, Q: Queue> OneJob<'a, Q> {
    /// Returns the job's last message, and the job itself if it has stalled.
    async fn run(session: &Session<()>, queue: &'a mut Q, job: Job) -> (Message, Option<Job>) {
        let last = Message::of(job.entries[job.entries.len() - 1].record.clone());
        let (job, outages) = (Some(job), 0);
        let mut one = Self {
            queue,
            job,
            outages,
        };
        job_loop::run(session, &mut one).await;
        (last, one.job)
    }
}

impl<Q: Queue> Queue for OneJob<'_, Q> {
    async fn take(&mut self) -> Option<Job> {
        self.job.take_if(|_| self.outages < OUTAGES_TRIED)
    }

    async fn give_back(&mut self, job: Job, step: Step) {
        match step {
            Step::Done => self.queue.give_back(job, step).await,
            // Only set-aside jobs are watched here. One whose row is locked elsewhere must stall, or every search would return it.
            Step::Gone if !job.watched => self.queue.give_back(job, step).await,
            _ if job.entries.len() > 1 => self.queue.give_back(job, Step::Split).await,
            Step::Again(_) => self.job = Some(job),
            _ => (self.job, self.outages) = (Some(job), self.outages + 1),
        }
    }
}
