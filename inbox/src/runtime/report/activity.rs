//! What one running instance is doing and waiting for. Its parts write here, and its report and its
//! health check read.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    pause::Gate,
    state::{Facts, Lasting, State, Verdict, judge},
};

/// Trouble that has not come up again for this long is over.
const TROUBLE_ENDS_AFTER: Duration = Duration::from_secs(60);

/// What can keep a whole instance waiting.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Trouble {
    Postgres,
    Kafka,
    /// A session has failed.
    Restart,
    /// The group has refused the member. librdkafka says so only once.
    Refusal,
    /// Anything that is waited out. It only explains a stall that nothing else does.
    Other,
}

/// What the assigned partitions hold that is not finished.
#[derive(Clone, Default)]
pub(crate) struct Backlog {
    pub(crate) partitions: Vec<String>,
    pub(crate) stopped_partition: Option<String>,
    pub(crate) lag: i64,
    /// Whether it can see where its partitions end. If not, `lag` may be any amount too low.
    pub(crate) is_whole: bool,
    pub(crate) oldest: Option<Duration>,
}

impl Backlog {
    pub(crate) fn known_lag(&self) -> Option<i64> {
        self.is_whole.then_some(self.lag)
    }
}

/// A message's failures so far. The message owns it, so it ends however the message leaves.
pub(crate) struct Failing {
    since: Instant,
    /// The text, and whether it is an outage.
    last: Mutex<(String, bool)>,
}

impl Failing {
    pub(crate) fn text(&self) -> String {
        self.last.lock().0.clone()
    }
}

pub(crate) struct Activity {
    pub(crate) gate: Gate,
    /// False if the role lacks the grants for reports, and so for reruns.
    pub(crate) can_report: AtomicBool,
    pub(crate) has_reruns: AtomicBool,
    finished_some: AtomicBool,
    handler_timeout: Duration,
    seen: Mutex<Seen>,
}

struct Seen {
    backlog: Backlog,
    /// Each with when it began, when it last came up, and its text then.
    troubles: HashMap<Trouble, (Instant, Instant, String)>,
    failing: Vec<Weak<Failing>>,
    awaits_postgres: bool,
    unassigned_since: Option<Instant>,
    finished_at: Instant,
    stuck_since: Instant,
    /// The last state, how long it had lasted when it was first seen, and when that was.
    state: Option<(State, Duration, Instant)>,
}

impl Activity {
    pub(crate) fn new(handler_timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            gate: Gate::default(),
            can_report: AtomicBool::new(false),
            has_reruns: AtomicBool::new(false),
            finished_some: AtomicBool::new(false),
            handler_timeout,
            seen: Mutex::new(Seen {
                backlog: Backlog::default(),
                troubles: HashMap::new(),
                failing: Vec::new(),
                awaits_postgres: true,
                unassigned_since: None,
                finished_at: now,
                stuck_since: now,
                state: None,
            }),
        }
    }

    pub(crate) fn note(&self, trouble: Trouble, text: impl ToString) {
        let (now, mut seen) = (Instant::now(), self.seen.lock());
        let before = seen.troubles.get(&trouble);
        let since = before.map_or(now, |(since, ..)| *since);
        let noted = (since, now, text.to_string());
        seen.troubles.insert(trouble, noted);
    }

    pub(crate) fn clear(&self, trouble: Trouble) {
        self.seen.lock().troubles.remove(&trouble);
    }

    /// Postgres has answered, and the wait for the group begins.
    pub(crate) fn note_session(&self) {
        let mut seen = self.seen.lock();
        if std::mem::take(&mut seen.awaits_postgres) {
            seen.unassigned_since = Some(Instant::now());
        }
    }

    pub(crate) fn note_assignment(&self) {
        self.clear(Trouble::Restart);
        self.clear(Trouble::Refusal);
        self.seen.lock().unassigned_since = None;
    }

    pub(crate) fn note_backlog(&self, backlog: Backlog) {
        self.seen.lock().backlog = backlog;
    }

    pub(crate) fn note_finished(&self) {
        self.finished_some.store(true, Relaxed);
    }

    pub(crate) fn note_failure(&self, own: &mut Option<Arc<Failing>>, text: String, outage: bool) {
        let failing = own.get_or_insert_with(|| {
            let (since, last) = (Instant::now(), Mutex::default());
            let failing = Arc::new(Failing { since, last });
            self.seen.lock().failing.push(Arc::downgrade(&failing));
            failing
        });
        *failing.last.lock() = (text, outage);
    }

    /// An instance that is cut off from Kafka or its group loses its partitions, and so seems to have no lag.
    pub(crate) fn reaches_kafka(&self) -> bool {
        let troubles = &self.seen.lock().troubles;
        let cuts = [Trouble::Kafka, Trouble::Refusal, Trouble::Restart];
        !cuts.iter().any(|cut| troubles.contains_key(cut))
    }

    pub(crate) fn backlog(&self) -> Backlog {
        self.seen.lock().backlog.clone()
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let (now, mut seen) = (Instant::now(), self.seen.lock());
        let paused = self.gate.has_paused();
        seen.failing.retain(|failing| failing.strong_count() > 0);
        seen.troubles.retain(|trouble, (_, last, _)| {
            *trouble == Trouble::Refusal || last.elapsed() < TROUBLE_ENDS_AFTER
        });
        if self.finished_some.swap(false, Relaxed) || paused {
            (seen.finished_at, seen.stuck_since) = (now, now);
        } else if seen.backlog.lag == 0 {
            seen.stuck_since = now;
        }
        let mut verdict = judge(Facts {
            paused,
            handler_timeout: self.handler_timeout,
            ..seen.facts()
        });
        let same = seen.state.filter(|(state, ..)| *state == verdict.state);
        let (_, before, first_seen) =
            *seen
                .state
                .insert(same.unwrap_or((verdict.state, verdict.lasted, now)));
        verdict.lasted = before + first_seen.elapsed();
        verdict
    }
}

impl Seen {
    fn facts(&self) -> Facts {
        let lasting = |trouble| {
            let (since, last, text) = self.troubles.get(&trouble)?;
            let lasted = match trouble {
                Trouble::Restart | Trouble::Kafka => *last - *since,
                _ => since.elapsed(),
            };
            Some((text.clone(), lasted))
        };
        Facts {
            postgres: lasting(Trouble::Postgres),
            kafka: lasting(Trouble::Kafka),
            joining: lasting(Trouble::Refusal).or(lasting(Trouble::Restart)),
            awaits_postgres: self.awaits_postgres,
            unassigned_for: self.unassigned_since.map(|since| since.elapsed()),
            stopped_partition: self.backlog.stopped_partition.clone(),
            outage: self.longest_failing(true),
            failure: self.longest_failing(false),
            last_error: lasting(Trouble::Other).map(|(text, _)| text),
            lag: self.backlog.known_lag(),
            oldest: self.backlog.oldest.unwrap_or_default(),
            quiet_for: self.finished_at.elapsed(),
            stuck_for: self.stuck_since.elapsed(),
            ..Facts::default()
        }
    }

    fn longest_failing(&self, outage: bool) -> Option<Lasting> {
        let mut all = self.failing.iter().filter_map(Weak::upgrade);
        all.find_map(|failing| {
            let last = failing.last.lock();
            (last.1 == outage).then(|| (last.0.clone(), failing.since.elapsed()))
        })
    }
}
