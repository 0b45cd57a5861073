//! The rules for what follows a failure: [`decide`] chooses to retry, split or set aside, and does no I/O.

use std::time::Duration;

use oncebox_core::Backoff;

use crate::{
    error::{Error, ErrorKind},
    store::set_aside::row::{Change, State},
};

/// However long an outage lasted, work resumes this soon after it.
pub(super) const LONGEST_OUTAGE_WAIT: Duration = Duration::from_secs(5);
pub(crate) const OUTAGE_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(100), LONGEST_OUTAGE_WAIT);
const CONFLICT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_secs(1));
/// Beyond this many in a row, conflicts look like the message's own doing and spend attempts.
const FREE_CONFLICTS: u32 = 100;
/// After this many suspect failures in a row, a message's attempts get a sentinel.
const SUSPECT_BEFORE_SENTINEL: u32 = 2;
/// From this many in a row that spared the sentinel, they are the message's own.
const SPARED_TO_BLAME: u32 = 3;
/// Crashes during a message's handler, all but the first with no other handler running.
const CRASHES_TO_SET_ASIDE: i32 = 3;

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

/// What has gone wrong with a job.
pub(crate) enum Fault<'a> {
    /// This many processes ended while they handled its first message.
    Crashes(i32),
    /// An attempt failed. If the evidence moves the blame, [`decide`] changes the error to say so.
    Attempt(&'a mut Error, Evidence),
}

/// What is known about a failed attempt, besides its error.
#[cfg_attr(test, derive(Default))]
pub(crate) struct Evidence {
    /// It looks like an outage, but the message alone can have caused it, and a sentinel could tell.
    pub(crate) suspect: bool,
    pub(crate) sentinel_committed: bool,
    /// An outage that kept every handler waiting meanwhile.
    pub(crate) blocker: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    Again(Duration),
    /// Try again; the message is not to blame.
    Outage,
    /// Try the batch's messages again in smaller batches.
    Split,
    SetAside,
}

/// How a message's attempts have gone so far.
#[derive(Default)]
pub(crate) struct Tries {
    pub(crate) spent: u32,
    conflicts: u32,
    outages: u32,
    /// How many failures in a row were [suspect](Evidence::suspect).
    suspect: u32,
}

/// Says what follows `fault` in a job of so many `messages`. The first rule that fits decides.
pub(crate) fn decide(
    fault: Fault<'_>,
    messages: usize,
    tries: &mut Tries,
    policy: RetryPolicy,
) -> Next {
    let (error, evidence) = match fault {
        Fault::Crashes(_) if messages > 1 => return Next::Split,
        Fault::Crashes(CRASHES_TO_SET_ASIDE..) => return Next::SetAside,
        Fault::Crashes(_) => return Next::Again(Duration::ZERO),
        Fault::Attempt(error, evidence) => (error, evidence),
    };

    // A seeming outage is the message's own doing if it keeps sparing the sentinel.
    let sentinel_failed = tries.needs_sentinel() && !evidence.sentinel_committed;
    tries.suspect = match evidence.suspect && !sentinel_failed {
        true => tries.suspect.saturating_add(1),
        false => 0,
    };
    if tries.suspect >= SUSPECT_BEFORE_SENTINEL + SPARED_TO_BLAME {
        error.set_kind(ErrorKind::Handler);
    }
    // A handler's failure is an outage if something kept every handler waiting.
    if let Some(blocker) = evidence.blocker.filter(|_| error.blames_message()) {
        *error = blocker;
    }

    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::Setup => Next::Outage,
        _ if messages > 1 => Next::Split,
        ErrorKind::Conflict if tries.conflicts < FREE_CONFLICTS => {
            tries.conflicts += 1;
            Next::Again(CONFLICT_BACKOFF.after(tries.conflicts))
        }
        kind => {
            tries.spent = tries.spent.saturating_add(1);
            match kind == ErrorKind::Rejected || tries.spent >= policy.attempts {
                true => Next::SetAside,
                false => Next::Again(Backoff::new(policy.first, policy.longest).after(tries.spent)),
            }
        }
    }
}

/// What the row of a `begun` at-most-once effect becomes once that has failed. With `Unavailable` and
/// `Rejected`, the handler says that the effect certainly did not happen.
pub(crate) fn after_effect<'a>(
    begun: Change<'a>,
    kind: ErrorKind,
    error: &'a str,
    hold_keys: bool,
) -> Change<'a> {
    let ended = Change {
        attempts_made: 0,
        busy_for: None,
        error,
        ..begun
    };
    match kind {
        // It stays busy, since this process is about to try again.
        ErrorKind::Unavailable => Change {
            state: State::Waiting,
            attempts_made: -1,
            busy_for: begun.busy_for,
            ..ended
        },
        ErrorKind::Rejected => Change {
            state: State::Failed,
            holds: hold_keys,
            ..ended
        },
        _ => Change {
            holds: false,
            ..ended
        },
    }
}

impl Tries {
    pub(crate) fn is_suspect(&self) -> bool {
        self.suspect > 0
    }

    pub(crate) fn needs_sentinel(&self) -> bool {
        self.suspect >= SUSPECT_BEFORE_SENTINEL
    }

    /// Counts an outage, and returns how long to wait for its end.
    pub(crate) fn outage(&mut self) -> Duration {
        self.outages = self.outages.saturating_add(1);
        OUTAGE_BACKOFF.after(self.outages)
    }
}

#[cfg(test)]
mod tests {
    use super::{ErrorKind::*, Next::*, *};

    fn judge(kind: ErrorKind, evidence: Evidence, messages: usize, tries: &mut Tries) -> Next {
        let policy = RetryPolicy {
            attempts: 2,
            ..RetryPolicy::default()
        };
        let error = &mut Error::new(kind, "why");
        decide(Fault::Attempt(error, evidence), messages, tries, policy)
    }

    fn after(kind: ErrorKind, messages: usize, tries: &mut Tries) -> Next {
        judge(kind, Evidence::default(), messages, tries)
    }

    #[test]
    fn endless_conflicts_end_but_endless_outages_do_not() {
        let ends = |kind| {
            let mut tries = Tries::default();
            (0..1000).any(|_| after(kind, 1, &mut tries) == Next::SetAside)
        };
        assert!(ends(Conflict));
        assert!(!ends(Unavailable) && !ends(Setup));
    }

    #[test]
    fn only_a_lone_messages_own_failures_spend_its_attempts() {
        let tries = &mut Tries::default();
        assert_eq!(after(Rejected, 2, tries), Split);
        assert_eq!(after(Unavailable, 2, tries), Outage);
        let blocked = Evidence {
            blocker: Some(Error::new(Unavailable, "a lock")),
            ..Evidence::default()
        };
        assert_eq!(judge(Handler, blocked, 1, tries), Outage);
        for kind in [Conflict, Handler] {
            assert!(matches!(after(kind, 1, tries), Again(_)));
        }
        assert_eq!(tries.spent, 1);
        assert_eq!(after(Handler, 1, tries), Next::SetAside);
        assert_eq!(after(Rejected, 1, &mut Tries::default()), Next::SetAside);
    }

    #[test]
    fn lost_connections_are_a_messages_fault_only_while_its_sentinel_lives() {
        let first_blamed = |sentinel_lives: fn(u32) -> bool| {
            let mut tries = Tries::default();
            (1..100).find(|&n| {
                let evidence = Evidence {
                    suspect: true,
                    sentinel_committed: tries.needs_sentinel() && sentinel_lives(n),
                    blocker: None,
                };
                judge(Unavailable, evidence, 1, &mut tries) != Outage
            })
        };
        assert_eq!(first_blamed(|_| true), Some(5));
        assert_eq!(first_blamed(|_| false), None);
        // An outage that comes and goes.
        assert_eq!(first_blamed(|n| n % 4 != 0 && n % 4 != 1), None);
    }

    #[test]
    fn an_effect_runs_again_only_if_it_certainly_did_not_happen() {
        let begun = Change {
            state: State::InDoubt,
            holds: true,
            attempts_made: 1,
            token: Some(7),
            busy_for: None,
            error: "begun",
        };
        let after = |kind| {
            let change = after_effect(begun, kind, "why", true);
            let attempts = begun.attempts_made + change.attempts_made;
            (change.state, change.holds, attempts)
        };
        assert_eq!(after(Unavailable), (State::Waiting, true, 0));
        assert_eq!(after(Rejected), (State::Failed, true, 1));
        assert_eq!(after(Handler), (State::InDoubt, false, 1));
    }

    #[test]
    fn a_message_is_set_aside_only_after_crashes_that_it_met_alone() {
        let after = |size| {
            let (tries, policy) = (&mut Tries::default(), RetryPolicy::default());
            [1, 2, 3].map(|crashes| decide(Fault::Crashes(crashes), size, tries, policy))
        };
        let again = Again(Duration::ZERO);
        assert_eq!(after(1), [again, again, Next::SetAside]);
        assert_eq!(after(2), [Split; 3]);
    }
}
