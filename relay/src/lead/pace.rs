//! What the process around the leader decides about a term. The defaults hold nothing back.

use std::time::Duration;

use crate::{publish::Guard, store::Store};

/// With renewals, an idle relay stays under 20 queries a second.
const LONGEST_WAIT: Duration = Duration::from_millis(60);
/// The wait is this fraction of the silence so far, so that it stays small beside the gaps between events.
const SILENCE_PER_WAIT: u32 = 50;

/// How often a term polls, how large its batches may be, and when it ends.
pub(crate) trait Pace {
    /// It is kept until the term's producers are gone.
    fn producer_guard(&self) -> Option<Guard> {
        None
    }

    fn note_recovered(&mut self) {}

    /// How long to wait for the next poll, when polls have found nothing for so long.
    fn wait_after(silence: Duration) -> Duration {
        (silence / SILENCE_PER_WAIT).clamp(Duration::from_micros(1), LONGEST_WAIT)
    }

    /// May lower what the next poll claims. The guard is kept until that batch is published.
    fn limit_batch(&mut self, _: &mut BatchSize, _has_backlog: bool) -> Option<Guard> {
        None
    }

    fn note_claimed(&mut self) {}

    /// Runs between the leader's statements, and returns whether to go on claiming. `idle_for` is
    /// how long there has been nothing to do, if that is so now.
    async fn goes_on(&mut self, _idle_for: Option<Duration>) -> bool {
        true
    }
}

/// The most that a batch may hold.
pub(crate) struct BatchSize {
    pub(crate) events: u32,
    pub(crate) bytes: u64,
}

/// Provides the connection that fetches batches and fires timers.
pub(crate) trait Fetcher {
    /// Whether the memory of a published batch is kept for the next one.
    const KEEPS_BUFFERS: bool;

    /// `guard` is that of the batch to fetch, if it has one.
    async fn store(&mut self, guard: Option<&Guard>) -> &Store;
}

pub(crate) struct FullPace;

impl Pace for FullPace {}

impl Fetcher for &Store {
    const KEEPS_BUFFERS: bool = true;

    async fn store(&mut self, _: Option<&Guard>) -> &Store {
        self
    }
}
