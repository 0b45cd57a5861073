//! When to look for due timers, and how many to fire.
//!
//! A look rides on a claim. Firing is a statement of its own, on the connection that fetches. It
//! stays only a little ahead of the claims, so that a live event never queues behind a whole crowd.

use std::time::Duration;

use oncebox_core::Backoff;
use tokio::time::Instant;

use super::step_size::{StepSize, halve};
use crate::{
    config::Config,
    error::Error,
    store::{FireRequest, Fired, TimerHint, TimerLook},
    telemetry,
};

/// A busy relay polls far more often than timers need.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// A fault of the timers' own, such as a missing grant, must leave time for publishing.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// One firing fills this part of a batch at most, since the fetch of a live event can wait behind it.
const FIRINGS_PER_BATCH: u32 = 6;
/// Firing waits while this many full firings are unclaimed. With two, it overlaps the claims.
const MOST_UNCLAIMED: f64 = 2.0;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Waiting,
    Due,
    Firing,
}

#[derive(Default)]
pub(super) struct Timers {
    hint: TimerHint,
    state: State,
    /// Since when it fires, or until when it waits.
    time: Option<Instant>,
    failures: u32,
    steps: StepSize,
    /// Follows the size of events, so that a firing does not lock 5,000 large rows to take three.
    fitting: Option<u32>,
    /// For each firing whose events no claim has reached: its last `seq`, and how full it was.
    unclaimed: Vec<(i64, f64)>,
    clock_was_ahead: bool,
}

impl Timers {
    /// The last term may have ended amid a firing, whose answer is lost.
    pub(super) fn begin_term(&mut self, undisturbed: bool) {
        self.state = State::Waiting;
        if !undisturbed {
            self.hint = TimerHint::default();
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.state == State::Waiting
    }

    /// The hint, if the next claim is to look for due timers.
    pub(super) fn next_look(&self) -> Option<&TimerHint> {
        let is_time = self.time.is_none_or(|time| time <= Instant::now());
        (self.state == State::Waiting && is_time).then_some(&self.hint)
    }

    pub(super) fn note_look(&mut self, look: TimerLook) {
        match look {
            TimerLook::SomeDue(hint) => (self.hint, self.state) = (hint, State::Due),
            TimerLook::NoneDue(hint) => {
                (self.hint, self.failures) = (hint, 0);
                self.wait(LOOK_INTERVAL);
            }
            TimerLook::TableLocked => self.wait(BACKOFF.first),
        }
    }

    /// Claims have reached all events below `next_seq`.
    pub(super) fn note_claimed(&mut self, next_seq: i64) {
        self.unclaimed.retain(|(last_seq, _)| *last_seq >= next_seq);
    }

    /// What to fire now, if anything. Follow it with [`Self::note_fired`] or [`Self::note_failure`].
    pub(super) fn next_firing(&mut self, config: &Config) -> Option<FireRequest> {
        let unclaimed: f64 = self.unclaimed.iter().map(|(_, fullness)| fullness).sum();
        if self.state != State::Due || unclaimed >= MOST_UNCLAIMED {
            return None;
        }
        (self.state, self.time) = (State::Firing, Some(Instant::now()));
        let (max_events, max_bytes) = self.limits(config);
        Some(FireRequest {
            hint: self.hint.clone(),
            max_events: self
                .fitting
                .map_or(max_events, |fitting| fitting.min(max_events)),
            max_bytes,
        })
    }

    pub(super) fn note_fired(&mut self, fired: Fired, config: &Config) {
        if fired.clock_is_ahead && !self.clock_was_ahead {
            tracing::warn!(
                "Postgres's clock is over a minute ahead of this machine's, so timers wait until they \
                 are due by both: correct the clock that is wrong"
            );
        }
        self.clock_was_ahead = fired.clock_is_ahead;
        let (max_events, max_bytes) = self.limits(config);
        let fullness = f64::max(
            f64::from(fired.events) / f64::from(max_events),
            fired.bytes as f64 / max_bytes as f64,
        );
        self.unclaimed
            .extend(fired.last_seq.map(|seq| (seq, fullness)));
        self.fitting = match fired.bytes >= max_bytes {
            true => Some(fired.events + fired.events / 8 + 1),
            false => self.fitting.and_then(|fitting| fitting.checked_mul(4)),
        };
        (self.hint, self.failures) = (fired.hint, 0);
        let took = self.firing_time();
        if fired.more {
            self.steps.note_time(took);
            self.steps.end_batch();
            self.state = State::Due;
        } else if fired.events == 0 {
            // Fetches wait behind a firing, and passing over many locked timers takes a while.
            self.wait(LOOK_INTERVAL.max(took * 4));
        } else {
            self.wait(LOOK_INTERVAL);
        }
        telemetry::timers_fired(config, fired.events.into(), fired.late_seconds);
    }

    /// For a failed firing, or a failed claim that was also to look.
    pub(super) fn note_failure(&mut self, error: &Error) {
        if self.state == State::Firing && error.is_too_slow() {
            self.steps.shrink(self.firing_time());
        }
        self.failures = self.failures.saturating_add(1);
        self.wait(BACKOFF.after(self.failures));
    }

    fn limits(&self, config: &Config) -> (u32, u64) {
        let halvings = self.steps.halvings();
        let bytes = config.batch_bytes / u64::from(FIRINGS_PER_BATCH);
        (
            halve(config.batch_events / FIRINGS_PER_BATCH, halvings),
            (bytes >> halvings).max(1),
        )
    }

    fn firing_time(&self) -> Duration {
        self.time.map_or(Duration::ZERO, |began| began.elapsed())
    }

    fn wait(&mut self, time: Duration) {
        (self.state, self.time) = (State::Waiting, Some(Instant::now() + time));
    }
}
