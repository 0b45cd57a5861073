//! One term of leadership: recover, then claim, publish and settle until something goes wrong.

use tokio::sync::watch;
use uuid::Uuid;

use super::{leader::Leader, pipeline::run_pipeline, recover::recover};
use crate::{
    fault::Fault,
    refusal::Holds,
    store::{Lease, LeasedOutbox, Store},
};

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

/// Leads until a fault, or returns `Ok` once `stopping` is true and all that was claimed is settled.
pub(crate) async fn lead(
    leader: &mut Leader,
    stores: &mut Stores,
    lease: Lease,
    stopping: &mut watch::Receiver<bool>,
) -> Result<(), Fault> {
    match (
        std::mem::replace(&mut leader.paused, lease.paused),
        lease.paused,
    ) {
        (false, true) => tracing::warn!(
            "paused: `{}` starts publishing again",
            leader.config.schema.command("resume")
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
        leader.lanes.drop_hints();
        leader.unrecorded = Holds::default();
    }
    leader.timers.begin_term(undisturbed);
    let mut outbox = LeasedOutbox::new(&stores.control, &lease);
    let fetch = match &mut stores.fetch {
        Some(fetch) => fetch,
        none => none.insert(
            outbox
                .renewing(async { Ok(Store::connect(&leader.config).await?) })
                .await?,
        ),
    };
    let recovered = tokio::select! {
        recovered = recover(leader, &stores.control, &mut outbox, &lease, undisturbed) => recovered?,
        _ = stopping.wait_for(|stop| *stop) => return Ok(()),
    };
    let mut result = run_pipeline(
        leader,
        recovered,
        &stores.control,
        fetch,
        &mut outbox,
        stopping,
    )
    .await;
    stores.last_stamp = Some(outbox.stamp());
    let lane = leader.lanes.end_term();
    if let Err(Fault::Refused(refusal)) = &mut result {
        leader.unmarked = outbox.unsettled().to_vec();
        leader.note_refusal(lane, refusal);
    }
    result
}
