//! When to poll, and how far to look.

use std::time::Duration;

use tokio::time::Instant;

use super::step_size::halve;
use crate::store::Claim;

const FEWEST_EXAMINED: u32 = 64;

pub(super) struct PollSchedule {
    most_examined: u32,
    /// Follows the size of events, so that a poll does not read 30,000 large rows to take eight.
    max_examined: u32,
    backlog: bool,
    wait_after: fn(Duration) -> Duration,
    last_event: Instant,
    next_poll: Instant,
}

impl PollSchedule {
    pub(super) fn new(batch_events: u32, wait_after: fn(Duration) -> Duration) -> Self {
        // Small batches should not slow the walk past held rows.
        let most_examined = batch_events.max(crate::config::DEFAULT_BATCH_EVENTS);
        Self {
            most_examined,
            max_examined: most_examined,
            backlog: false,
            wait_after,
            last_event: Instant::now(),
            next_poll: Instant::now(),
        }
    }

    /// How many rows the next poll may look at, when steps are halved this often for Postgres.
    pub(super) fn max_examined(&self, halvings: u32) -> u32 {
        self.max_examined.min(halve(self.most_examined, halvings))
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.backlog
    }

    /// For how long polls have found nothing, if the last one did.
    pub(super) fn silence(&self) -> Option<Duration> {
        (self.next_poll > Instant::now()).then(|| self.last_event.elapsed())
    }

    /// When to poll with this many batches being published, if at all.
    ///
    /// Under a backlog, one batch waits ready behind the publisher. Otherwise claiming early would
    /// only make later events miss the batch.
    pub(super) fn next_poll(&self, publishing: usize) -> Option<Instant> {
        (publishing <= usize::from(self.backlog)).then_some(self.next_poll)
    }

    /// For when the relay itself has added events.
    pub(super) fn poll_now(&mut self) {
        self.next_poll = Instant::now();
    }

    /// `behind` says that some track still has rows to look at.
    pub(super) fn note(&mut self, claim: &Claim, behind: bool) {
        let now = Instant::now();
        self.backlog = claim.more;
        self.max_examined = match claim.cut_short {
            true => claim.examined + claim.examined / 8 + FEWEST_EXAMINED,
            false => self.max_examined * 4,
        }
        .min(self.most_examined);
        if claim.examined > 0 {
            self.last_event = now;
        }
        self.next_poll = match claim.examined {
            0 if !behind => now + (self.wait_after)(now - self.last_event),
            _ => now,
        };
    }
}
