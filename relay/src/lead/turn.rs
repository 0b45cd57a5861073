//! An outbox's turn with one of a fleet's producers: how large its batches may be, and when it ends.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use crate::{
    health::Health,
    share::{Seat, Shares},
    store::Store,
};

/// A new producer costs a recovery, so one that nobody waits for is kept through this much silence.
const LINGER: Duration = Duration::from_secs(10);
/// How long a busy outbox keeps what another waits for.
const SLICE: Duration = Duration::from_secs(2);
/// The most events and bytes in a batch, without a seat for a backlog.
pub(super) const SMALL_BATCH: (u32, u64) = (2000, 512 << 10);

pub(super) struct Turn {
    pub(super) shares: Shares,
    producer: Arc<Seat>,
    began: Instant,
    backlog: Backlog,
    is_over: bool,
}

enum Backlog {
    None,
    Waiting(BoxFuture<'static, Seat>),
    Seated(Arc<Seat>, Instant),
}

impl Turn {
    pub(super) async fn wait_for(shares: Shares, health: &Health) -> Self {
        if shares.producers.waiting() > 0 {
            health.note_problem(
                "it waits for one of the fleet's producers: raise --producers, or add a process"
                    .into(),
            );
        }
        Self {
            producer: Arc::new(shares.producers.clone().take().await),
            shares,
            began: Instant::now(),
            backlog: Backlog::None,
            is_over: false,
        }
    }

    pub(super) fn producer(&self) -> Arc<Seat> {
        self.producer.clone()
    }

    /// Begins the slice. A slow recovery must not use it up, or nothing would be published.
    pub(super) fn begin(&mut self) {
        self.began = Instant::now();
    }

    /// The right to a batch of full size, which that batch keeps until it is published. Never waits.
    pub(super) fn seat_for_batch(&mut self, has_backlog: bool) -> Option<Arc<Seat>> {
        let must_queue = match &self.backlog {
            Backlog::None => true,
            Backlog::Waiting(_) => false,
            Backlog::Seated(seat, since) => since.elapsed() > SLICE && seat.must_make_way(),
        };
        if !has_backlog {
            self.backlog = Backlog::None;
        } else if must_queue {
            self.backlog = Backlog::Waiting(self.shares.backlogs.clone().take().boxed());
        }
        if let Backlog::Waiting(seat) = &mut self.backlog
            && let Some(seat) = seat.now_or_never()
        {
            self.backlog = Backlog::Seated(Arc::new(seat), Instant::now());
        }
        match &self.backlog {
            Backlog::Seated(seat, _) => Some(seat.clone()),
            _ => None,
        }
    }

    /// `idle_for` is how long there has been nothing to do, if that is so now. One that `awaits_work` would only
    /// wake again at once.
    pub(super) fn end_if_due(
        &mut self,
        idle_for: Option<Duration>,
        awaits_work: bool,
        control: &Store,
    ) {
        let may_end = idle_for.is_some() && !awaits_work || self.began.elapsed() > SLICE;
        self.is_over = self.is_over
            || idle_for.is_some_and(|time| time > LINGER)
            || may_end && (self.producer.must_make_way() || control.must_make_way());
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_over
    }
}
