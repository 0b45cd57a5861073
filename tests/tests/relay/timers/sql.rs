//! Statements that the tests of timers share.

use std::ops::Range;

use anyhow::Result;

use crate::rig::Rig;

/// One timer for each number, which is its name and payload. `due` may use the number `n`.
pub(super) fn scheduling(topic: &str, numbers: Range<i32>, due: &str) -> String {
    format!(
        "select oncebox.schedule('{topic}', n % 50, n::text, {due}, name => n::text)
        from generate_series({}, {}) n",
        numbers.start,
        numbers.end - 1
    )
}

/// Waits until no timer is due, and all that have fired are in Kafka.
pub(super) async fn until_fired(rig: &Rig<'_>) -> Result<()> {
    rig.until(
        "not exists (select from oncebox.outbox_timer where due_at < now() + '1 min')
        and not exists (select from oncebox.outbox)",
    )
    .await
}
