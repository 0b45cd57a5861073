//! One term of leadership: recover, then claim, publish and settle until something goes wrong.

use tokio::sync::watch;
use uuid::Uuid;

use super::{leader::Leader, pipeline::run_pipeline, recover::recover, turn::Turn};
use crate::{
    fault::Fault,
    refusal::Holds,
    store::{Lease, LeasedOutbox, Store},
};

/// The leader's two connections.
pub(crate) struct Stores {
    /// For the lease and stamped statements.
    pub(crate) control: Store,
    /// For fetching, which overlaps them. A standby has none, nor has an outbox in a fleet.
    pub(crate) fetch: Option<Store>,
    /// The stamp that the last term left. If it is still there, so are that term's hints and held
    /// topics. It goes with the connections, since new ones could lead to a restored copy.
    pub(crate) last_stamp: Option<Uuid>,
}

/// Forgets what the last term knew, if anybody else may have changed the outbox since.
pub(crate) fn begin_term(leader: &mut Leader, stores: &mut Stores, lease: &Lease) {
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
        leader.knows_held_topics = false;
    }
    leader.timers.begin_term(undisturbed);
}

/// Leads until a fault. It returns `Ok` once all that was claimed is settled, if `stopping` is true or a
/// fleet's turn is over.
pub(crate) async fn lead(
    leader: &mut Leader,
    stores: &mut Stores,
    lease: Lease,
    stopping: &mut watch::Receiver<bool>,
) -> Result<(), Fault> {
    let (control, mut outbox) = (&stores.control, LeasedOutbox::new(&stores.control, &lease));
    let prepare = async {
        let mut turn = None;
        match leader.shares.clone() {
            Some(shares) => {
                turn = Some(
                    outbox
                        .renewing(async { Ok(Turn::wait_for(shares, &leader.health).await) })
                        .await?,
                )
            }
            None if stores.fetch.is_none() => {
                let connect = async { Ok(Store::connect(&leader.config, None).await?) };
                stores.fetch = Some(outbox.renewing(connect).await?);
            }
            None => {}
        }
        let recovered = recover(
            leader,
            control,
            &mut outbox,
            &lease,
            turn.as_ref().map(Turn::producer),
        );
        Ok::<_, Fault>((recovered.await?, turn))
    };
    let (recovered, turn) = tokio::select! {
        prepared = Box::pin(prepare) => prepared?,
        _ = stopping.wait_for(|stop| *stop) => return Ok(()),
    };
    leader.retry = None;
    let fetch = stores.fetch.as_ref().unwrap_or(control);
    let mut result = run_pipeline(
        leader,
        recovered,
        turn,
        control,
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
