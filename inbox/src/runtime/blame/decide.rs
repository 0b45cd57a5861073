//! What follows a failed attempt.

use std::{sync::Arc, time::Duration};

use oncebox_core::Backoff;

use crate::{
    error::ErrorKind, runtime::report::activity::Failing, store::set_aside::row::AsideRow,
};

/// However long an outage lasted, work resumes this soon after it.
pub(crate) const LONGEST_OUTAGE_WAIT: Duration = Duration::from_secs(5);
const CONFLICT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_secs(1));
/// Beyond this many in a row, conflicts look like the message's own doing and spend attempts.
const FREE_CONFLICTS: u32 = 100;
/// After this many suspect failures in a row, a message's attempts get a sentinel.
const SUSPECT_BEFORE_SENTINEL: u32 = 2;
/// From this many in a row that spared the sentinel, they are the message's own.
const SPARED_TO_BLAME: u32 = 3;

#[derive(Clone, Copy)]
pub(crate) struct RetryPolicy {
    pub(crate) attempts: u32,
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            attempts: 10,
            first: Duration::from_millis(200),
            longest: Duration::from_secs(30),
        }
    }
}

/// What is known about a message between its attempts.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub(crate) tries: Tries,
    pub(crate) row: Option<AsideRow>,
    /// In a batch of set-aside messages, the rows of all but the first.
    pub(crate) behind: Vec<AsideRow>,
    /// Read once, so that a suspect goes on running alone after its mark is cleared.
    pub(crate) crashes: Option<i32>,
    pub(crate) failing: Option<Arc<Failing>>,
}

/// How a message's attempts have gone so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tries {
    pub(crate) spent: u32,
    conflicts: u32,
    outages: u32,
    /// Failures in a row that look like an outage, but may be the message's own doing.
    suspect: u32,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Again(Duration),
    /// Try again; the message is not to blame.
    Outage,
    /// Try the batch's messages again in smaller batches.
    Split,
    SetAside,
}

impl RetryPolicy {
    pub(crate) fn after(&self, error: ErrorKind, batch_size: usize, tries: &mut Tries) -> Next {
        match error {
            ErrorKind::Unavailable | ErrorKind::Setup => Next::Outage,
            _ if batch_size > 1 => Next::Split,
            ErrorKind::Conflict if tries.conflicts < FREE_CONFLICTS => {
                tries.conflicts += 1;
                Next::Again(CONFLICT_BACKOFF.after(tries.conflicts))
            }
            _ => {
                tries.spent = tries.spent.saturating_add(1);
                if error == ErrorKind::Rejected || tries.spent >= self.attempts {
                    return Next::SetAside;
                }
                Next::Again(Backoff::new(self.first, self.longest).after(tries.spent))
            }
        }
    }
}

impl Tries {
    pub(crate) fn is_suspect(&self) -> bool {
        self.suspect > 0
    }

    pub(crate) fn needs_sentinel(&self) -> bool {
        self.suspect >= SUSPECT_BEFORE_SENTINEL
    }

    /// Takes note of a failure, and returns whether a seeming outage is the message's own doing.
    pub(crate) fn is_to_blame(&mut self, suspect: bool, sentinel_committed: bool) -> bool {
        let unexplained = suspect && (sentinel_committed || !self.needs_sentinel());
        self.suspect = if unexplained {
            self.suspect.saturating_add(1)
        } else {
            0
        };
        self.suspect >= SUSPECT_BEFORE_SENTINEL + SPARED_TO_BLAME
    }

    pub(crate) fn outage(&mut self) -> Duration {
        self.outages = self.outages.saturating_add(1);
        outage_wait(self.outages)
    }
}

pub(crate) fn outage_wait(failures: u32) -> Duration {
    Backoff::new(Duration::from_millis(100), LONGEST_OUTAGE_WAIT).after(failures)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_conflicts_end_but_endless_outages_do_not() {
        let ends = |kind| {
            let mut tries = Tries::default();
            (0..1000).any(|_| RetryPolicy::default().after(kind, 1, &mut tries) == Next::SetAside)
        };
        assert!(ends(ErrorKind::Conflict));
        assert!(!ends(ErrorKind::Unavailable) && !ends(ErrorKind::Setup));
    }

    #[test]
    fn only_a_lone_messages_own_failures_spend_its_attempts() {
        let policy = RetryPolicy {
            attempts: 2,
            ..RetryPolicy::default()
        };
        let mut tries = Tries::default();
        assert_eq!(
            policy.after(ErrorKind::Rejected, 2, &mut tries),
            Next::Split
        );
        assert_eq!(
            policy.after(ErrorKind::Unavailable, 2, &mut tries),
            Next::Outage
        );
        for kind in [ErrorKind::Conflict, ErrorKind::Handler] {
            assert!(matches!(policy.after(kind, 1, &mut tries), Next::Again(_)));
        }
        assert_eq!(tries.spent, 1);
        assert_eq!(
            policy.after(ErrorKind::Handler, 1, &mut tries),
            Next::SetAside
        );
        assert_eq!(
            policy.after(ErrorKind::Rejected, 1, &mut Tries::default()),
            Next::SetAside
        );
    }

    #[test]
    fn lost_connections_are_a_messages_fault_only_while_its_sentinel_lives() {
        let first_blamed = |sentinel_lives: fn(u32) -> bool| {
            let mut tries = Tries::default();
            (1..100).find(|&n| tries.is_to_blame(true, tries.needs_sentinel() && sentinel_lives(n)))
        };
        assert_eq!(first_blamed(|_| true), Some(5));
        assert_eq!(first_blamed(|_| false), None);
        // An outage that comes and goes.
        assert_eq!(first_blamed(|n| n % 4 != 0 && n % 4 != 1), None);
    }
}
