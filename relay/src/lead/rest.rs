//! An idle outbox in a fleet. It keeps its lease, has no producer, and only peeks.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{leader::Leader, term::Stores};
use crate::{
    fault::Fault,
    store::{Lease, LeasedOutbox, Store},
};

/// With renewals, an idle outbox stays under two queries a second.
pub(crate) const PEEK_INTERVAL: Duration = Duration::from_millis(750);
/// A timer this near counts as work, so that the producer is ready when it is due.
const TIMERS_AHEAD: Duration = Duration::from_millis(1500);
/// Only a producer can tell whether a held topic is mended.
const HELD_TOPICS_INTERVAL: Duration = Duration::from_secs(20);

/// Returns the connection once there is work, and `None` if `stopping` is true and it has none. The
/// lease's stamp is kept up to date.
pub(crate) async fn rest(
    leader: &mut Leader,
    mut stores: Stores,
    lease: &mut Lease,
    stopping: &mut watch::Receiver<bool>,
) -> Result<Option<Stores>, Fault> {
    let (began, mut timers_checked_to) = (Instant::now(), None);
    let (mut next_peek, mut renewed) = (began, began);
    loop {
        let kept = Some(stores).filter(|stores| !stores.control.is_making_way());
        tokio::select! {
            () = sleep_until(next_peek) => {}
            _ = stopping.wait_for(|stop| *stop) => return Ok(kept),
        }
        stores = match kept {
            Some(stores) => stores,
            // The old connection had nothing under way, and the stamp will show if this one leads elsewhere.
            None => Stores {
                control: Store::connect_sharing(&leader.config, leader.shares.as_ref()).await?,
                fetch: None,
                last_stamp: None,
            },
        };
        next_peek = Instant::now() + PEEK_INTERVAL.min(leader.config.lease / 4);

        let mut outbox = LeasedOutbox::new(&stores.control, lease);
        let must_look = !leader.held_topics.is_empty() && began.elapsed() > HELD_TOPICS_INTERVAL;
        let has_side_lanes = leader.lanes.has_side_lanes();
        let has_work = outbox
            .peek(
                leader.lanes.main_hint(),
                TIMERS_AHEAD,
                &mut timers_checked_to,
            )
            .await?;
        let wakes = (has_work || has_side_lanes || must_look) && !lease.paused;
        // Before a recovery too, which fences whoever else may lead by now.
        if wakes || renewed.elapsed() >= leader.config.lease / 4 {
            outbox.renew().await?;
            renewed = Instant::now();
        }
        lease.adopt(outbox.stamp());
        if wakes {
            // Their hint has not kept up with the server's other transactions.
            leader.timers.begin_term(timers_checked_to.is_none());
            leader.awaits_work = has_work;
            return Ok(Some(stores));
        }

        leader.retry = None;
        leader.health.note_progress();
        leader.outage.end();
        if lease.problem.take().is_some() {
            stores.control.note_problem(&leader.identity, None).await?;
        }
        while leader.chores.step(&stores.control, &leader.health).await
            && Instant::now() < next_peek
        {}
        stores.control.must_make_way();
    }
}
