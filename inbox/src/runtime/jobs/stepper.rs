//! The runtime, driven one transaction at a time and with no waiting, for the test kit.
//!
//! It has a session's own buffer and executor. Only the tasks and their sleeps are left out.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use oncebox_core::Schema;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{executor::Step, live::run_job};
use crate::{
    error::{Error, ErrorKind},
    failure::Failure,
    message::Message,
    prune::prune,
    record::Record,
    runtime::{
        attempt::handler::Handler,
        context::{Context, Definition},
        queue::buffer::Progress,
        queue::{buffer::Job, partition::Partition},
        session::Session,
    },
    store::{server, set_aside::waiting},
};

/// After this many outages in a row, a message waits to be woken.
const OUTAGES_TRIED: u32 = 10;

#[allow(missing_docs, missing_debug_implementations, reason = "internal")]
pub struct Stepper {
    definition: Definition,
    session: Session<()>,
    /// They keep their lanes, as a job does that waits for its next attempt.
    stalled_jobs: Vec<Job>,
    stalled_lanes: BTreeMap<Vec<u8>, (Arc<Record>, Progress)>,
}

#[allow(missing_docs, reason = "internal")]
impl Stepper {
    pub(crate) fn new(definition: &Definition) -> Self {
        let activity = definition.new_activity();
        activity.gate.set(false);
        let context = Arc::new(Context::new(definition, activity, None));
        let session = Session::new(context, &CancellationToken::new());
        for topic in &definition.config.topics {
            session
                .buffer()
                .assign(Partition::new(topic.as_str().into(), 0, 0, ()));
        }
        Self {
            definition: definition.clone(),
            session,
            stalled_jobs: Vec::new(),
            stalled_lanes: BTreeMap::new(),
        }
    }

    /// Rolls back the first transaction in which each message's handler succeeds. That spends no attempt.
    #[must_use]
    pub fn failing_first_commits(self) -> Self {
        let (mut definition, failed) = (self.definition, Arc::<Mutex<HashSet<_>>>::default());
        if !definition.is_at_most_once() {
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
        let mut job = self.session.buffer().take()?;
        let (last, mut outages) = (job.entries.last()?.record.clone(), 0);
        loop {
            let step = run_job(&self.session, &mut job).await;
            outages += u32::from(matches!(step, Step::Outage(_)));
            match step {
                Step::Done | Step::Gone => self.session.scheduler.finish(&job),
                _ if job.entries.len() > 1 => self.session.scheduler.put_back(job, true),
                _ if outages < OUTAGES_TRIED => continue,
                _ => self.stalled_jobs.push(job),
            }
            return Some(Message::of(last));
        }
    }

    /// The same for a set-aside message that nothing holds any more.
    pub async fn step_set_aside(&mut self) -> Result<Option<Message>, Error> {
        let (store, partitions) = (
            &self.session.context.store,
            self.session.buffer().served_partitions(),
        );
        let lanes =
            waiting::runnable_lanes(store, &partitions, &[], self.stalled_lanes.len() + 1, false)
                .await?;
        let Some(lane) = lanes
            .into_iter()
            .find(|lane| !self.stalled_lanes.contains_key(lane))
        else {
            return Ok(None);
        };
        let Some(oldest) = waiting::oldest_in_lane(store, &lane, 1, 0).await?.pop() else {
            return Ok(None);
        };
        let (records, mut outages) = ([oldest.record], 0);
        let mut progress = Progress {
            row: Some(oldest.row),
            ..Progress::default()
        };
        while outages < OUTAGES_TRIED {
            match self
                .session
                .executor
                .step(&records, &mut progress, false)
                .await
            {
                Step::Done => return Ok(Some(Message::of(records[0].clone()))),
                Step::Again(_) => {}
                _ => outages += 1,
            }
        }
        self.stalled_lanes
            .insert(lane, (records[0].clone(), progress));
        Ok(Some(Message::of(records[0].clone())))
    }

    /// Lets the stalled messages try again.
    pub fn wake(&mut self) {
        self.stalled_lanes.clear();
        for job in self.stalled_jobs.drain(..) {
            self.session.scheduler.put_back(job, true);
        }
    }

    /// Each message that waits for an outage to end, and what it last met.
    pub fn stalled(&self) -> impl Iterator<Item = (Message, String)> {
        let jobs = self.stalled_jobs.iter().flat_map(|job| &job.entries);
        let all = jobs.map(|entry| (&entry.record, &entry.progress));
        all.chain(
            self.stalled_lanes
                .values()
                .map(|(record, progress)| (record, progress)),
        )
        .map(|(record, progress)| {
            let text = progress.failing.as_ref().map(|failing| failing.text());
            (Message::of(record.clone()), text.unwrap_or_default())
        })
    }
}
