//! How long to wait after failures.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Any wait that can be configured has reached its longest by then.
const MOST_DOUBLINGS: u32 = 40;

/// Waits that double with each failure. Each is cut by up to half at random, so that processes do
/// not retry in step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The wait after one failure.
    pub first: Duration,
    /// No wait is longer.
    pub longest: Duration,
}

impl Backoff {
    /// From `first` up to `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The wait after this many failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        // The crate's jitter adds up to as much again.
        let mut waits = ExponentialBuilder::new()
            .with_min_delay(self.first.min(self.longest) / 2)
            .with_max_delay(self.longest / 2)
            .without_max_times()
            .with_jitter()
            .build();
        let wait = waits.nth(failures.saturating_sub(1).min(MOST_DOUBLINGS) as usize);
        wait.unwrap_or(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_with_jitter() {
        let second = Duration::from_secs(1);
        let backoff = Backoff::new(second, 5 * second);
        for (failures, full) in [(1, 1), (2, 2), (3, 4), (4, 5), (u32::MAX, 5)] {
            let waits: Vec<_> = (0..50).map(|_| backoff.after(failures)).collect();
            let range = full * second / 2..=full * second;
            assert!(waits.iter().all(|wait| range.contains(wait)), "{waits:?}");
            assert!(waits.iter().any(|wait| *wait != waits[0]));
        }
    }
}
