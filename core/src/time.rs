//! Times as Kafka and our statements have them: in milliseconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Its length, or the largest number.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// Since 1970, and 0 for an earlier time.
pub fn millis_of(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, millis)
}

/// `None` for a time before 1970, or one that the system cannot represent.
pub fn time_from_millis(millis: i64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(millis.try_into().ok()?))
}

/// By this machine's clock.
pub fn now_millis() -> i64 {
    millis_of(SystemTime::now())
}
