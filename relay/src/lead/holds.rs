//! Records holds. It is done in recovery, when no batch on its way can contain their events.

use std::sync::Arc;

use super::{held_topics::HeldTopics, step_size::StepSize};
use crate::{
    config::Config,
    fault::Fault,
    publish::{Publisher, Worker},
    refusal::{HeldTopic, Holds},
    store::{LeasedOutbox, Store},
};

/// A bug can give every event a topic of its own.
const MOST_TOPICS_LOGGED: usize = 10;
/// Reading a row's topic costs a fraction of claiming it.
const BATCHES_AHEAD: u32 = 4;

pub(super) struct Holder {
    config: Arc<Config>,
    steps: Arc<StepSize>,
    /// What Kafka refused in the last term.
    unrecorded: Holds,
    /// The end of a batch that had an unusable topic, beyond which there may be more.
    look_ahead_from: Option<i64>,
    pub(super) topics: HeldTopics,
    /// Whether `topics` was read after anybody else could have changed the holds.
    knows_topics: bool,
}

impl Holder {
    pub(super) fn new(config: Arc<Config>, steps: Arc<StepSize>) -> Self {
        Self {
            config,
            steps,
            unrecorded: Holds::default(),
            look_ahead_from: None,
            topics: HeldTopics::default(),
            knows_topics: false,
        }
    }

    pub(super) fn note_refusal(&mut self, holds: Holds, last_seq: i64) {
        self.look_ahead_from = holds.topics.first().map(|_| last_seq);
        self.unrecorded = holds;
    }

    /// An operator or another leader may have changed the holds, or mended what was refused.
    pub(super) fn forget(&mut self) {
        (self.unrecorded, self.knows_topics) = (Holds::default(), false);
    }

    /// If this fails, the events are tried again rather than held on old evidence.
    pub(super) async fn hold_refused(
        &mut self,
        outbox: &mut LeasedOutbox<'_>,
    ) -> Result<(), Fault> {
        let holds = std::mem::take(&mut self.unrecorded);
        self.record(outbox, holds).await
    }

    /// Holds the topics that are in doubt, and then the unusable topics of the next rows. Those are
    /// not fetched, so that a flood of large events for missing topics does not spoil batch after batch.
    pub(super) async fn hold_topics(
        &mut self,
        store: &Store,
        outbox: &mut LeasedOutbox<'_>,
        worker: &Worker<Publisher>,
        in_doubt: Vec<HeldTopic>,
    ) -> Result<(), Fault> {
        let of_topics = |topics| Holds {
            topics,
            ..Holds::default()
        };
        if !self.knows_topics {
            self.load_topics(store).await?;
        }
        self.record(outbox, of_topics(in_doubt)).await?;
        let Some(after_seq) = self.look_ahead_from.take() else {
            return Ok(());
        };
        let rows = self.steps.rows() * BATCHES_AHEAD;
        let topics = store.pending_topics(after_seq, rows);
        let mut topics = self.steps.time(topics).await?;
        topics.retain(|topic| !self.topics.contains(topic));
        let unusable = worker.ask(move |publisher| publisher.unusable_topics(&topics));
        let unusable = outbox.renewing(unusable).await?;
        self.record(outbox, of_topics(unusable)).await
    }

    async fn record(&mut self, outbox: &mut LeasedOutbox<'_>, holds: Holds) -> Result<(), Fault> {
        let rows = self.steps.rows() as usize;
        for events in holds.events.chunks(rows) {
            self.steps.time(outbox.hold(events, &[])).await?;
        }
        for topics in holds.topics.chunks(rows) {
            self.steps.time(outbox.hold(&[], topics)).await?;
        }
        let see = self.config.schema.command("failed list");
        if let Some(first) = holds.events.first() {
            let events = holds.events.len();
            tracing::warn!(events, first = %first.id, error = first.error, "holding events and their keys: see `{see}`");
        }
        for held in holds.topics.iter().take(MOST_TOPICS_LOGGED) {
            let (topic, error) = (&held.topic, &held.error);
            tracing::warn!(topic, error, "holding a topic until it can be used");
        }
        if holds.topics.len() > MOST_TOPICS_LOGGED {
            let topics = holds.topics.len() - MOST_TOPICS_LOGGED;
            tracing::warn!(topics, "holding more topics: see `{see}`");
        }
        for held in holds.topics {
            self.topics.add(held.topic);
        }
        Ok(())
    }

    async fn load_topics(&mut self, store: &Store) -> Result<(), Fault> {
        let (rows, mut held) = (self.steps.rows(), Vec::new());
        loop {
            let page = store.held_topics(held.last(), rows);
            let page = self.steps.time(page).await?;
            let is_last = page.len() < rows as usize;
            held.extend(page);
            if is_last {
                self.topics.replace(held);
                self.knows_topics = true;
                return Ok(());
            }
        }
    }
}
