//! One term of leadership: recover, then claim, publish and settle until something goes wrong.

mod caution;
mod held_topics;
mod pace;
mod pump;
mod recover;

use std::sync::Arc;

use tokio::sync::watch;

use self::{caution::Caution, held_topics::HeldTopics};
use crate::{
    Health,
    builder::Config,
    fault::Fault,
    outage::Outage,
    publish::{MarkerTopic, Threads},
    store::{Bookmark, Identity, Lease, Ledger, Store},
};

/// What a relay carries from one term to the next. Safety rests on none of it.
pub(crate) struct Leader {
    pub(crate) config: Arc<Config>,
    pub(crate) identity: Identity,
    pub(crate) health: Health,
    pub(crate) outage: Outage,
    pub(crate) threads: Threads,
    pub(crate) caution: Caution,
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
    /// Goes with the connections, since new ones could lead to a restored copy.
    pub(crate) bookmark: Option<Bookmark>,
}

impl Leader {
    pub(crate) fn new(config: Arc<Config>, health: Health) -> Self {
        Self {
            config,
            identity: Identity::new(),
            health,
            outage: Outage::default(),
            threads: Threads::default(),
            caution: Caution::default(),
            held_topics: HeldTopics::default(),
            checked_topic: None,
            paused: false,
        }
    }

    /// A standby is doing its job, unless the leader has found that nobody can.
    pub(crate) fn stand_by(&mut self, leaders_problem: Option<String>) {
        self.caution.forget_verdicts();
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
        let mut ledger = Ledger::new(&stores.control, &lease, stores.bookmark.take());
        let fetch = match &mut stores.fetch {
            Some(fetch) => fetch,
            none => none.insert(
                ledger
                    .renewing(async { Ok(Store::connect(&self.config).await?) })
                    .await?,
            ),
        };
        let term = tokio::select! {
            term = self.recover(&stores.control, &mut ledger, &lease) => term?,
            _ = stopping.wait_for(|stop| *stop) => return Ok(()),
        };
        let result = self
            .pump(term, &stores.control, fetch, &mut ledger, stopping)
            .await;
        stores.bookmark = Some(ledger.into_bookmark());
        result
    }
}
