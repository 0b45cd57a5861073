//! One term of leadership: recover, then claim, publish and settle until something goes wrong.

mod held_topics;
mod holds;
mod lanes;
mod pace;
mod pump;
mod record_batches;
mod recover;
mod settle;
mod step_size;

use std::sync::Arc;

use oncebox_connect::kafka::MarkerTopic;
use tokio::sync::watch;
use uuid::Uuid;

use self::{
    held_topics::HeldTopics, lanes::Lanes, record_batches::RecordBatches, step_size::StepSize,
};
use crate::{
    Health,
    builder::Config,
    fault::{Fault, Holds, Refusal},
    outage::Outage,
    publish::Threads,
    store::{Identity, Lease, Ledger, Store},
};

/// What a relay carries from one term to the next. All of it may be forgotten at any time.
pub(crate) struct Leader {
    pub(crate) config: Arc<Config>,
    pub(crate) identity: Identity,
    pub(crate) health: Health,
    pub(crate) outage: Outage,
    pub(crate) threads: Threads,
    lanes: Lanes,
    record_batches: RecordBatches,
    postgres_steps: Arc<StepSize>,
    kafka_steps: StepSize,
    /// Found in the last term. They are recorded once no batch on its way can contain their events.
    unrecorded: Holds,
    /// Batches that no marker can name, since the term ended in a refusal before theirs was sent.
    unmarked: Vec<Uuid>,
    /// Batches that Kafka has confirmed and that are not yet settled, oldest first.
    published: Vec<Uuid>,
    /// The end of a batch that had an unusable topic, beyond which there may be more.
    look_ahead_from: Option<i64>,
    held_topics: HeldTopics,
    /// The marker topic whose cleanup policy has been checked.
    checked_topic: Option<MarkerTopic>,
    paused: bool,
}

/// The leader's two connections.
pub(crate) struct Stores {
    /// For the lease and stamped statements.
    pub(crate) control: Store,
    /// For fetching, which overlaps them. A standby has none.
    pub(crate) fetch: Option<Store>,
    /// The stamp that the last term left. If it is still there, so are that term's hints and held
    /// topics. It goes with the connections, since new ones could lead to a restored copy.
    pub(crate) last_stamp: Option<Uuid>,
}

impl Leader {
    pub(crate) fn new(config: Arc<Config>, health: Health) -> Self {
        Self {
            config,
            identity: Identity::new(),
            health,
            outage: Outage::default(),
            threads: Threads::default(),
            lanes: Lanes::default(),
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

    /// Leads until a fault, or returns `Ok` once `stopping` is true and all that was claimed is settled.
    pub(crate) async fn lead(
        &mut self,
        stores: &mut Stores,
        lease: Lease,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
        match (
            std::mem::replace(&mut self.paused, lease.paused),
            lease.paused,
        ) {
            (false, true) => tracing::warn!(
                "paused: `{}` starts publishing again",
                self.config.schema.command("resume")
            ),
            (true, false) => tracing::info!("resumed"),
            _ => {}
        }
        let undisturbed = stores
            .last_stamp
            .take()
            .is_some_and(|last| Some(last) == lease.old_stamp);
        if !undisturbed {
            // An operator or another leader may also have mended what was refused.
            self.lanes.drop_hints();
            self.unrecorded = Holds::default();
        }
        let mut ledger = Ledger::new(&stores.control, &lease);
        let fetch = match &mut stores.fetch {
            Some(fetch) => fetch,
            none => none.insert(
                ledger
                    .renewing(async { Ok(Store::connect(&self.config).await?) })
                    .await?,
            ),
        };
        let term = tokio::select! {
            term = self.recover(&stores.control, &mut ledger, &lease, undisturbed) => term?,
            _ = stopping.wait_for(|stop| *stop) => return Ok(()),
        };
        let mut result = self
            .pump(term, &stores.control, fetch, &mut ledger, stopping)
            .await;
        stores.last_stamp = Some(ledger.stamp());
        let lane = self.lanes.end_term();
        if let Err(Fault::Refused(refusal)) = &mut result {
            self.unmarked = ledger.unsettled().to_vec();
            self.note_refusal(lane, refusal);
        }
        result
    }

    fn note_refusal(&mut self, lane: u64, refusal: &mut Refusal) {
        let topics = std::mem::take(&mut refusal.topics);
        self.lanes.note_refusal(lane, refusal.last_seq, topics);
        self.look_ahead_from = refusal.holds.topics.first().map(|_| refusal.last_seq);
        self.unrecorded = std::mem::take(&mut refusal.holds);
        if refusal.pack_fewer {
            self.record_batches.shrink();
        }
    }
}
