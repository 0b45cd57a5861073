//! An idle outbox in a fleet. It keeps its lease, has no producer, and only peeks.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::share::{Seat, Share};
use crate::{
    fault::Fault,
    host::Connections,
    lead::Leader,
    store::{Chores, Lease, LeasedOutbox},
};

/// With renewals, an idle outbox stays under two queries a second.
pub(super) const PEEK_INTERVAL: Duration = Duration::from_millis(750);
/// A timer this near counts as work, so that the producer is ready when it is due.
const TIMERS_AHEAD: Duration = Duration::from_millis(1500);
/// Only a producer can tell whether a held topic is mended.
const HELD_TOPICS_INTERVAL: Duration = Duration::from_secs(20);

pub(super) struct Rest<'a> {
    pub(super) leader: &'a mut Leader,
    pub(super) server: &'a Share,
    pub(super) chores: &'a mut Chores,
    /// It is given up once the outbox is found idle.
    pub(super) retry: &'a mut Option<Seat>,
    /// Set on waking: true for an event or a near timer, and false for held or delayed topics.
    pub(super) found_work: &'a mut bool,
}

impl Rest<'_> {
    /// Only when it wakes to stop may it be without a connection. The lease's stamp is kept up to date.
    pub(super) async fn run(
        self,
        mut connections: Connections<Seat>,
        lease: &mut Lease,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<Option<Connections<Seat>>, Fault> {
        let (leader, config) = (self.leader, connections.control.config.clone());
        let (began, mut timers_checked_to) = (Instant::now(), None);
        let (mut next_peek, mut renewed) = (began, began);
        loop {
            let kept = Some(connections).filter(|open| !open.permit.is_leaving());
            tokio::select! {
                () = sleep_until(next_peek) => {}
                _ = stopping.wait_for(|stop| *stop) => return Ok(kept),
            }
            connections = match kept {
                Some(connections) => connections,
                // The old connection had nothing under way, and the stamp will show if this one leads elsewhere.
                None => Connections::open(&config, self.server.clone().take().await).await?,
            };
            let store = &connections.control;
            next_peek = Instant::now() + PEEK_INTERVAL.min(config.lease / 4);

            let mut outbox = LeasedOutbox::new(store, lease);
            let must_look = leader.has_delayed_topics()
                || leader.has_held_topics() && began.elapsed() > HELD_TOPICS_INTERVAL;
            let peek = outbox.peek(leader.main_hint(), TIMERS_AHEAD, &mut timers_checked_to);
            let has_work = peek.await?;
            let wakes = (has_work || must_look) && !lease.paused;
            // Renew before waking too, since the recovery would fence whoever else may lead by now.
            if wakes || renewed.elapsed() >= config.lease / 4 {
                outbox.renew().await?;
                renewed = Instant::now();
            }
            lease.stamp = outbox.stamp();
            if wakes {
                if timers_checked_to.is_some() {
                    // Peeks do not advance the timers' hint, so it is stale.
                    leader.drop_timer_hint();
                }
                *self.found_work = has_work;
                return Ok(Some(connections));
            }

            *self.retry = None;
            leader.standing.note_progress(store).await?;
            while self.chores.step(store, leader.health()).await && Instant::now() < next_peek {}
            // Marks the seat as leaving if another outbox waits. The next round gives it up.
            connections.permit.must_make_way();
        }
    }
}
