//! An outbox's turn with one of a fleet's producers: how large its batches may be, and when it ends.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::share::{Seat, Share, Shares};
use crate::{
    health::Health,
    host::Connections,
    lead::{BatchSize, Fetcher, Pace},
    publish::Guard,
    store::{Chores, Store},
};

/// A new producer costs a recovery, so one that nobody waits for is kept through this much silence.
const LINGER: Duration = Duration::from_secs(10);
/// How long a busy outbox keeps what another waits for.
const SLICE: Duration = Duration::from_secs(2);
/// Without a seat for a backlog.
const SMALL_BATCH: BatchSize = BatchSize {
    events: 2000,
    bytes: 512 << 10,
};
/// Between polls that find nothing. Many outboxes may wait like this on one server.
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_millis(250);

pub(super) struct Turn<'a> {
    backlogs: &'a Share,
    connections: &'a Connections<Seat>,
    health: &'a Health,
    chores: &'a mut Chores,
    /// It is given up once the outbox has recovered.
    retry: Option<Seat>,
    /// Whether the work that woke it has yet to be claimed, as a near timer's has.
    awaits_work: bool,
    producer: Arc<Seat>,
    began: Instant,
    backlog: Backlog,
}

enum Backlog {
    None,
    Waiting(BoxFuture<'static, Seat>),
    Seated(Arc<Seat>, Instant),
}

impl<'a> Turn<'a> {
    pub(super) async fn wait_for(
        shares: &'a Shares,
        connections: &'a Connections<Seat>,
        health: &'a Health,
        chores: &'a mut Chores,
        retry: Option<Seat>,
        awaits_work: bool,
    ) -> Self {
        if shares.producers.waiting() > 0 {
            health.note_problem(
                "it waits for one of the fleet's producers: raise --producers, or add a process"
                    .into(),
            );
        }
        Self {
            producer: Arc::new(shares.producers.clone().take().await),
            backlogs: &shares.backlogs,
            connections,
            health,
            chores,
            retry,
            awaits_work,
            began: Instant::now(),
            backlog: Backlog::None,
        }
    }

    /// The right to a batch of full size, which that batch keeps until it is published. Never waits.
    fn seat_for_batch(&mut self, has_backlog: bool) -> Option<Arc<Seat>> {
        let must_queue = match &self.backlog {
            Backlog::None => true,
            Backlog::Waiting(_) => false,
            Backlog::Seated(seat, since) => since.elapsed() > SLICE && seat.must_make_way(),
        };
        if !has_backlog {
            self.backlog = Backlog::None;
        } else if must_queue {
            self.backlog = Backlog::Waiting(self.backlogs.clone().take().boxed());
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
}

impl Pace for Turn<'_> {
    fn producer_guard(&self) -> Option<Guard> {
        Some(self.producer.clone())
    }

    /// Begins the slice. A slow recovery must not use it up, or nothing would be published.
    fn note_recovered(&mut self) {
        (self.began, self.retry) = (Instant::now(), None);
    }

    fn wait_after(silence: Duration) -> Duration {
        (silence / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT)
    }

    fn limit_batch(&mut self, size: &mut BatchSize, has_backlog: bool) -> Option<Guard> {
        if let Some(seat) = self.seat_for_batch(has_backlog) {
            return Some(seat);
        }
        size.events = size.events.min(SMALL_BATCH.events);
        size.bytes = size.bytes.min(SMALL_BATCH.bytes);
        None
    }

    fn note_claimed(&mut self) {
        self.awaits_work = false;
    }

    async fn goes_on(&mut self, idle_for: Option<Duration>) -> bool {
        // Ending before the work that woke it is claimed would only wake it again.
        let may_end = idle_for.is_some() && !self.awaits_work || self.began.elapsed() > SLICE;
        let is_over = idle_for.is_some_and(|time| time > LINGER)
            || may_end
                && (self.producer.must_make_way() || self.connections.permit.must_make_way());
        (self.chores.step(&self.connections.control, self.health)).await;
        !is_over
    }
}

/// Fetches on the outbox's only connection. For a backlog it borrows another, if a seat is free.
pub(super) struct Borrower<'a> {
    own: &'a Store,
    server: Option<&'a Share>,
    borrowed: Option<Connections<Seat>>,
}

impl<'a> Borrower<'a> {
    pub(super) fn new(own: &'a Store, server: &'a Share) -> Self {
        Self {
            own,
            server: Some(server),
            borrowed: None,
        }
    }
}

impl Fetcher for Borrower<'_> {
    const KEEPS_BUFFERS: bool = false;

    async fn store(&mut self, backlog_seat: Option<&Guard>) -> &Store {
        self.borrowed.take_if(|open| open.permit.must_make_way());
        if backlog_seat.is_some()
            && self.borrowed.is_none()
            && let Some(seat) = self.server.and_then(Share::try_take)
        {
            self.borrowed = Connections::open(&self.own.config, seat).await.ok();
            // The server may have no room. One connection is only slower.
            self.server.take_if(|_| self.borrowed.is_none());
        }
        (self.borrowed.as_ref()).map_or(self.own, |open| &open.control)
    }
}
