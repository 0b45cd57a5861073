//! What a relay remembers from one term of leadership to the next.

use std::sync::Arc;

use oncebox_connect::kafka::MarkerTopic;
use uuid::Uuid;

use super::{
    held_topics::HeldTopics, record_batches::RecordBatches, step_size::StepSize, timers::Timers,
    tracks::Tracks,
};
use crate::{
    Health,
    config::Config,
    error::Error,
    outage::Outage,
    publish::{Memory, Threads},
    refusal::{Holds, Refusal},
    store::{Hint, Identity, Store},
    telemetry,
};

/// All of it may be forgotten at any time.
pub(crate) struct Leader {
    pub(crate) config: Arc<Config>,
    pub(crate) identity: Identity,
    pub(crate) health: Health,
    pub(crate) outage: Outage,
    pub(crate) threads: Threads,
    /// The stamp that the last term left. If it is still there, so are that term's hints and held topics.
    pub(super) last_stamp: Option<Uuid>,
    pub(super) problem_on_record: bool,
    pub(super) tracks: Tracks,
    pub(super) memory: Memory,
    pub(super) record_batches: RecordBatches,
    pub(super) postgres_steps: Arc<StepSize>,
    pub(super) kafka_steps: StepSize,
    /// Found in the last term. They are recorded once no batch on its way can contain their events.
    pub(super) unrecorded: Holds,
    /// Batches that no marker can name, since the term ended in a refusal before theirs was sent.
    pub(super) unmarked: Vec<Uuid>,
    /// Batches that Kafka has confirmed and that are not yet settled, oldest first.
    pub(super) published: Vec<Uuid>,
    /// The end of a batch that had an unusable topic, beyond which there may be more.
    pub(super) look_ahead_from: Option<i64>,
    pub(super) held_topics: HeldTopics,
    /// Whether `held_topics` was read after anybody else could have changed the holds.
    pub(super) knows_held_topics: bool,
    /// The marker topic whose cleanup policy has been checked.
    pub(super) checked_topic: Option<MarkerTopic>,
    pub(super) paused: bool,
    pub(super) timers: Timers,
}

impl Leader {
    pub(crate) fn new(config: Arc<Config>, health: Health) -> Self {
        telemetry::start_at_zero(&config);
        Self {
            identity: Identity::new(&config),
            tracks: Tracks::new(config.labels.clone()),
            config,
            last_stamp: None,
            problem_on_record: false,
            knows_held_topics: false,
            health,
            outage: Outage::default(),
            threads: Threads::default(),
            memory: Memory::default(),
            record_batches: RecordBatches::default(),
            postgres_steps: Arc::default(),
            kafka_steps: StepSize::default(),
            unrecorded: Holds::default(),
            unmarked: Vec::new(),
            published: Vec::new(),
            look_ahead_from: None,
            held_topics: HeldTopics::default(),
            checked_topic: None,
            paused: false,
            timers: Timers::default(),
        }
    }

    /// For new connections, which could lead to a restored copy.
    pub(crate) fn forget_stamp(&mut self) {
        self.last_stamp = None;
    }

    pub(crate) fn main_hint(&mut self) -> &mut Hint {
        self.tracks.main_hint()
    }

    pub(crate) fn drop_timer_hint(&mut self) {
        self.timers.begin_term(false);
    }

    pub(crate) fn has_delayed_topics(&self) -> bool {
        self.tracks.has_side_tracks()
    }

    pub(crate) fn has_held_topics(&self) -> bool {
        !self.held_topics.is_empty()
    }

    pub(crate) async fn note_progress(&mut self, store: &Store) -> Result<(), Error> {
        self.health.note_progress();
        self.outage.end();
        if std::mem::take(&mut self.problem_on_record) {
            store.note_problem(&self.identity, None).await?;
        }
        Ok(())
    }

    /// A standby is doing its job, unless the leader has found that nobody can.
    pub(crate) fn stand_by(&mut self, leaders_problem: Option<String>) {
        self.tracks.clear();
        match leaders_problem {
            Some(problem) => self.health.note_problem(problem),
            None => {
                self.health.note_progress();
                self.outage.end();
            }
        }
    }

    pub(super) fn note_refusal(&mut self, track: u64, refusal: &mut Refusal) {
        let topics = std::mem::take(&mut refusal.topics);
        self.tracks.note_refusal(track, refusal.last_seq, topics);
        if let Some(last_held) = refusal.holds.events.iter().map(|event| event.seq).max() {
            self.tracks.stop_at(track, last_held);
        }
        self.look_ahead_from = refusal.holds.topics.first().map(|_| refusal.last_seq);
        self.unrecorded = std::mem::take(&mut refusal.holds);
        if refusal.pack_fewer {
            self.record_batches.shrink();
        }
    }
}
