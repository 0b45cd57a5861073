//! What a relay remembers from one term of leadership to the next.

use std::sync::Arc;

use oncebox_connect::kafka::MarkerTopic;
use uuid::Uuid;

use super::{
    held_topics::HeldTopics, lanes::Lanes, record_batches::RecordBatches, step_size::StepSize,
    timers::Timers,
};
use crate::{
    Health,
    config::Config,
    outage::Outage,
    publish::{Memory, Threads},
    refusal::{Holds, Refusal},
    share::{Seat, Shares},
    store::{Chores, Identity},
    telemetry,
};

/// All of it may be forgotten at any time.
pub(crate) struct Leader {
    pub(crate) config: Arc<Config>,
    pub(crate) identity: Identity,
    pub(crate) health: Health,
    pub(crate) outage: Outage,
    pub(crate) threads: Threads,
    /// In a fleet, what this outbox shares with the others.
    pub(crate) shares: Option<Shares>,
    /// In a fleet, its seat for a try after a failure, until it has recovered.
    pub(crate) retry: Option<Seat>,
    /// In a fleet, whether the work that woke it has yet to be claimed, as a near timer's has.
    pub(super) awaits_work: bool,
    /// In a fleet, they run between the other statements, to save a connection. A lone relay
    /// uses them only while it waits for an earlier backend.
    pub(crate) chores: Chores,
    pub(super) lanes: Lanes,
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
    pub(crate) fn new(config: Arc<Config>, health: Health, shares: Option<Shares>) -> Self {
        telemetry::start_at_zero(&config);
        Self {
            identity: Identity::new(&config),
            lanes: Lanes::new(config.labels()),
            config,
            shares,
            retry: None,
            awaits_work: false,
            chores: Chores::default(),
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

    /// A standby is doing its job, unless the leader has found that nobody can.
    pub(crate) fn stand_by(&mut self, leaders_problem: Option<String>) {
        self.lanes.clear();
        match leaders_problem {
            Some(problem) => self.health.note_problem(problem),
            None => {
                self.health.note_progress();
                self.outage.end();
            }
        }
    }

    pub(super) fn note_refusal(&mut self, lane: u64, refusal: &mut Refusal) {
        let topics = std::mem::take(&mut refusal.topics);
        self.lanes.note_refusal(lane, refusal.last_seq, topics);
        if let Some(last_held) = refusal.holds.events.iter().map(|event| event.seq).max() {
            self.lanes.stop_at(lane, last_held);
        }
        self.look_ahead_from = refusal.holds.topics.first().map(|_| refusal.last_seq);
        self.unrecorded = std::mem::take(&mut refusal.holds);
        if refusal.pack_fewer {
            self.record_batches.shrink();
        }
    }
}
