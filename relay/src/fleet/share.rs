//! What the outboxes in one process of a fleet share. Whoever waits is served in order, and one holder
//! makes way for each who waits.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub(super) struct Shares {
    /// To this outbox's server.
    pub(super) connections: Share,
    pub(super) producers: Share,
    /// The right to claim batches of full size, which bounds the memory.
    pub(super) backlogs: Share,
    /// The right to try Kafka again after a failure, so that such tries cannot take every producer or connection.
    pub(super) retries: Share,
}

/// A fixed number of seats.
#[derive(Clone, Debug)]
pub(super) struct Share {
    free: Arc<Semaphore>,
    counts: Arc<Mutex<Counts>>,
}

#[derive(Debug, Default)]
struct Counts {
    waiting: usize,
    /// Holders that have agreed to make way.
    leaving: usize,
}

pub(super) struct Seat {
    share: Share,
    is_leaving: AtomicBool,
    _permit: Option<OwnedSemaphorePermit>,
}

struct Waiting<'a>(&'a Share);

impl Share {
    pub(super) fn new(seats: u32) -> Self {
        Self {
            free: Arc::new(Semaphore::new(seats as usize)),
            counts: Arc::default(),
        }
    }

    pub(super) async fn take(self) -> Seat {
        self.counts.lock().waiting += 1;
        let _waiting = Waiting(&self);
        // Only closing it would fail, and nobody does.
        self.seat(self.free.clone().acquire_owned().await.ok())
    }

    /// A seat that nobody waits for.
    pub(super) fn try_take(&self) -> Option<Seat> {
        Some(self.seat(Some(self.free.clone().try_acquire_owned().ok()?)))
    }

    pub(super) fn waiting(&self) -> usize {
        self.counts.lock().waiting
    }

    fn seat(&self, _permit: Option<OwnedSemaphorePermit>) -> Seat {
        Seat {
            share: self.clone(),
            is_leaving: AtomicBool::new(false),
            _permit,
        }
    }
}

impl Seat {
    /// Whether somebody waits for whom no other holder makes way. After a yes, drop the seat soon.
    pub(super) fn must_make_way(&self) -> bool {
        let mut counts = self.share.counts.lock();
        if counts.waiting > counts.leaving && !self.is_leaving.swap(true, Relaxed) {
            counts.leaving += 1;
        }
        self.is_leaving()
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Relaxed)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.share.counts.lock().leaving -= usize::from(self.is_leaving());
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.counts.lock().waiting -= 1;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn one_holder_makes_way_for_each_who_waits_and_they_are_served_in_order() {
        let share = Share::new(3);
        let [a, b, c] = [(); 3].map(|()| share.try_take().unwrap());
        assert!(!a.must_make_way());
        let [mut first, mut second] = [(); 2].map(|()| share.clone().take().boxed());
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        assert_eq!(
            [&a, &a, &b, &c].map(Seat::must_make_way),
            [true, true, true, false]
        );

        drop(b);
        assert!(share.try_take().is_none() && (&mut second).now_or_never().is_none());
        let seated = first.now_or_never().unwrap();
        drop((second, a));
        assert!(!seated.must_make_way() && share.try_take().is_some());
    }
}
