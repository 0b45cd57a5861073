//! An event with a due time, and the checks that it passes before any SQL runs.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use crate::{complete::LATEST_TIME, error::Error, event::Event};

/// The SQL function `schedule` has the same limits.
const MAX_NAME_BYTES: usize = 512;
/// From the start of the year 1 to 1970.
const EARLIEST_TIME: Duration = Duration::from_secs(62_135_596_800);
const LONGEST_DELAY: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// An event to be published later. [`Event::at`] and [`Event::after`] make one, and
/// [`Outbox::schedule`](crate::Outbox::schedule) sets it.
///
/// ```
/// # use std::time::Duration;
/// # use oncebox_outbox::Event;
/// let timeout = Event::new("order-timeout", "{}")
///     .key(42)
///     .after(Duration::from_secs(15 * 60))
///     .name("pay/42");
/// ```
#[derive(Clone, Debug)]
#[must_use = "a timer does nothing until it is scheduled"]
pub struct Timer {
    pub(crate) event: Event,
    pub(crate) due: Due,
    pub(crate) name: Option<String>,
    pub(crate) keep_first: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Due {
    At(SystemTime),
    After(Duration),
}

impl Event {
    /// Makes this a timer that fires at `time`, by the database's clock. A time in the past fires at once.
    pub fn at(self, time: SystemTime) -> Timer {
        Timer::new(self, Due::At(time))
    }

    /// Makes this a timer that fires `delay` after the call that schedules it, by the database's clock.
    pub fn after(self, delay: Duration) -> Timer {
        Timer::new(self, Due::After(delay))
    }
}

impl Timer {
    fn new(event: Event, due: Due) -> Self {
        Self {
            event,
            due,
            name: None,
            keep_first: false,
        }
    }

    /// Names the timer, so that it can be cancelled or looked up. It replaces any timer of that name.
    ///
    /// A name has 1 to 512 bytes. All topics of an outbox share one set of names.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Leaves a timer of the same name as it is, instead of replacing it.
    pub fn keep_first(mut self) -> Self {
        self.keep_first = true;
        self
    }

    /// Settles the event's id and headers, and checks the result.
    pub(crate) fn complete(&mut self, max_bytes: usize) -> Result<Uuid, Error> {
        let in_range = match self.due {
            Due::At(time) => match time.duration_since(UNIX_EPOCH) {
                Ok(since) => since <= LATEST_TIME,
                Err(before) => before.duration() <= EARLIEST_TIME,
            },
            Due::After(delay) => delay <= LONGEST_DELAY,
        };
        let problem = if !in_range {
            "the due time must lie between the years 1 and 9999, and a delay be 1,000 years at most"
        } else if !self.name.as_deref().is_none_or(is_name) {
            "a timer's name must have 1 to 512 bytes, and no NUL: shorten it, or leave it out"
        } else if self.keep_first && self.name.is_none() {
            "keep_first needs a name, by which it finds the first timer: set one with Timer::name"
        } else if self.event.timestamp.is_some() {
            "a timer's timestamp is the moment of firing: leave out Event::timestamp"
        } else {
            // The time of the event is not known yet, so a CloudEvent goes without one.
            return self.event.complete(|| None, max_bytes);
        };
        Err(Error::invalid(problem))
    }
}

impl Due {
    /// Microseconds since 1970, rounded up so that the timer is never early.
    pub(crate) fn time_micros(self) -> Option<i64> {
        let Self::At(time) = self else { return None };
        Some(match time.duration_since(UNIX_EPOCH) {
            Ok(since) => since.as_nanos().div_ceil(1000) as i64,
            Err(before) => -(before.duration().as_micros() as i64),
        })
    }

    pub(crate) fn delay_micros(self) -> Option<i64> {
        let Self::After(delay) = self else {
            return None;
        };
        Some(delay.as_nanos().div_ceil(1000) as i64)
    }
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0')
}
