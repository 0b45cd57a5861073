//! Times as Kafka and the inbox's statements have them: in milliseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

pub(crate) fn time_from_millis(millis: i64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(millis.try_into().ok()?))
}

pub(crate) fn now_millis() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, millis)
}
