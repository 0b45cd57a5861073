//! When an event was staged, or a timer fired.

use oncebox_harness::Record;

/// A record that went out late has the time of that for its timestamp, and its own in a header.
pub(super) fn own_time(record: &Record) -> i64 {
    let header = record.header("oncebox_time");
    let own = header.and_then(|time| str::from_utf8(time).ok()?.parse().ok());
    own.unwrap_or(record.timestamp)
}
