//! Decides from what an instance has seen whether it is flowing, and if not, why.

use std::time::Duration;

/// Shorter trouble is routine: a failover, a rebalance or a restart.
const STALLED_AFTER: Duration = Duration::from_secs(15);
const BEHIND_AFTER: Duration = Duration::from_secs(10);
/// One failed look at Kafka may only have met a connection that was being made.
const KAFKA_TROUBLE_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Flowing,
    /// It has yet to get its partitions. Operators see this as `behind`.
    Starting,
    Behind,
    Retrying,
    Stalled,
    Paused,
}

impl State {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Flowing => "flowing",
            Self::Starting | Self::Behind => "behind",
            Self::Retrying => "retrying",
            Self::Stalled => "stalled",
            Self::Paused => "paused",
        }
    }
}

/// A cause, and how long it has lasted.
pub(crate) type Lasting = (String, Duration);

#[derive(Default)]
pub(crate) struct Facts {
    pub(crate) paused: bool,
    /// Its reports fail.
    pub(crate) postgres: Option<Lasting>,
    /// The brokers or one of its topics cannot be reached.
    pub(crate) kafka: Option<Lasting>,
    /// Its group refuses it, or its sessions keep failing.
    pub(crate) joining: Option<Lasting>,
    /// It has yet to find Postgres fit for work.
    pub(crate) awaits_postgres: bool,
    /// How long it has waited for its first assignment.
    pub(crate) unassigned_for: Option<Duration>,
    pub(crate) stopped_partition: Option<String>,
    /// The message that has waited longest for an outage to end.
    pub(crate) outage: Option<Lasting>,
    /// The message that has been spending attempts for longest.
    pub(crate) failure: Option<Lasting>,
    pub(crate) last_error: Option<String>,
    pub(crate) lag: Option<i64>,
    pub(crate) oldest: Duration,
    /// Since it last finished a message.
    pub(crate) quiet_for: Duration,
    /// The same, but only while it had work.
    pub(crate) stuck_for: Duration,
    pub(crate) handler_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(crate) state: State,
    pub(crate) lasted: Duration,
    pub(crate) reason: Option<String>,
}

impl Verdict {
    fn new(state: State, (reason, lasted): Lasting) -> Self {
        let reason = Some(reason);
        Self {
            state,
            lasted,
            reason,
        }
    }

    fn plain(state: State) -> Self {
        Self {
            state,
            lasted: Duration::ZERO,
            reason: None,
        }
    }
}

pub(crate) fn judge(facts: Facts) -> Verdict {
    if facts.paused {
        return Verdict::plain(State::Paused);
    }
    if let Some(cause) = why_stalled(&facts) {
        return Verdict::new(State::Stalled, cause);
    }
    if let Some(cause) = facts.outage.or(facts.failure) {
        return Verdict::new(State::Retrying, cause);
    }
    if facts.awaits_postgres {
        let cause = facts.joining.or(facts.postgres);
        let (cause, lasted) = cause.unwrap_or(("no answer yet".into(), Duration::ZERO));
        let reason = format!("it is waiting for Postgres: {cause}");
        return Verdict::new(State::Starting, (reason, lasted));
    }
    // Under KIP-848, a member that is given no partitions is never told so.
    let is_joining = |waited: &Duration| *waited < STALLED_AFTER || facts.joining.is_some();
    if let Some(waited) = facts.unassigned_for.filter(is_joining) {
        let cause = facts.joining.map(|(cause, _)| format!(": {cause}"));
        let reason = format!("it is joining its group{}", cause.unwrap_or_default());
        return Verdict::new(State::Starting, (reason, waited));
    }
    if facts.oldest >= BEHIND_AFTER {
        let lag = facts
            .lag
            .map_or("an unknown number of".into(), |lag| lag.to_string());
        let reason = format!("it has {lag} offsets to go");
        return Verdict::new(State::Behind, (reason, Duration::ZERO));
    }
    Verdict::plain(State::Flowing)
}

fn why_stalled(facts: &Facts) -> Option<Lasting> {
    let after = |cause: &Option<Lasting>, time| cause.clone().filter(|cause| cause.1 >= time);
    let stopped = facts.stopped_partition.as_ref().map(|partition| {
        let reason = format!("{partition} is stopped at a corrupt record");
        (reason, Duration::ZERO)
    });
    // These may concern only one key, or only the report.
    let outage = after(&facts.outage, STALLED_AFTER)
        .or(after(&facts.postgres, STALLED_AFTER))
        .filter(|_| facts.quiet_for >= STALLED_AFTER);
    // A message that spends attempts will be set aside, and its key then goes on.
    let unexplained = (facts.failure.is_none()
        && facts.stuck_for >= facts.handler_timeout + STALLED_AFTER)
        .then(|| {
            let reason = match &facts.last_error {
                Some(error) => format!("it has work, and finishes none. Its last error: {error}"),
                None => "it has work, and finishes none".to_owned(),
            };
            (reason, facts.stuck_for)
        });
    outage
        .or(after(&facts.kafka, KAFKA_TROUBLE_AFTER))
        .or(after(&facts.joining, STALLED_AFTER))
        .or(stopped)
        .or(unexplained)
}

#[cfg(test)]
mod tests {
    use super::{State::*, *};

    fn seconds(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn state(change: impl FnOnce(&mut Facts)) -> State {
        let mut facts = Facts {
            handler_timeout: seconds(30),
            quiet_for: seconds(600),
            ..Facts::default()
        };
        change(&mut facts);
        judge(facts).state
    }

    #[test]
    fn an_outage_stalls_a_consumer_only_if_it_lasts_and_nothing_else_gets_through() {
        let down = |time| Some(("down".to_owned(), seconds(time)));
        assert_eq!(state(|_| {}), Flowing);
        assert_eq!(state(|facts| facts.outage = down(5)), Retrying);
        assert_eq!(state(|facts| facts.outage = down(20)), Stalled);
        assert_eq!(
            state(|facts| (facts.outage, facts.quiet_for) = (down(20), seconds(1))),
            Retrying
        );
        assert_eq!(
            state(|facts| (facts.outage, facts.paused) = (down(20), true)),
            Paused
        );
    }

    #[test]
    fn a_slow_handler_and_a_failing_one_are_no_stall() {
        let stuck = |facts: &mut Facts, time| (facts.stuck_for, facts.oldest) = (time, time);
        assert_eq!(state(|facts| stuck(facts, seconds(40))), Behind);
        assert_eq!(state(|facts| stuck(facts, seconds(50))), Stalled);
        let failing = |facts: &mut Facts| {
            stuck(facts, seconds(50));
            facts.failure = Some(("bad amount".into(), seconds(50)));
        };
        assert_eq!(state(failing), Retrying);
    }

    #[test]
    fn an_instance_without_partitions_is_stalled_only_if_it_is_refused() {
        let waits = |facts: &mut Facts, time| facts.unassigned_for = Some(seconds(time));
        assert_eq!(state(|facts| waits(facts, 2)), Starting);
        assert_eq!(state(|facts| waits(facts, 60)), Flowing);
        let refused = |facts: &mut Facts| {
            waits(facts, 60);
            facts.joining = Some(("not allowed".into(), seconds(60)));
        };
        assert_eq!(state(refused), Stalled);
        let refused_of_late = |facts: &mut Facts| {
            waits(facts, 17);
            facts.joining = Some(("full".into(), seconds(13)));
        };
        assert_eq!(state(refused_of_late), Starting);
    }
}
