//! Vouching for the time that passes on Postgres's clock. Whoever prunes does this first.

use std::time::Instant;

use parking_lot::Mutex;

use crate::time::{millis, now_millis};

/// Remembers this process's last look at one database's clock.
#[derive(Debug, Default)]
pub struct Witness(Mutex<Option<(i64, Instant)>>);

impl Witness {
    /// A statement that commits by itself.
    pub const LOOK: &str = "select now_ms, skipped_ms from {schema}.clock_compare($1, $2, $3)";

    /// Its parameters. They are taken before it is sent, so they never overstate what has passed.
    pub fn testimony(&self) -> [Option<i64>; 3] {
        let last = *self.0.lock();
        [
            Some(now_millis()),
            last.map(|(seen_ms, _)| seen_ms),
            last.map(|(_, at)| millis(at.elapsed())),
        ]
    }

    /// Takes its answer.
    pub fn note(&self, now_ms: i64, skipped_ms: i64) {
        let look = (now_ms, Instant::now());
        *self.0.lock() = Some(look);
        let seconds = skipped_ms / 1000;
        // A statement that was held up accounts for less.
        if seconds > 60 {
            tracing::warn!(
                seconds,
                "Postgres's clock has stepped ahead, or nothing has pruned for longer than usual: \
                 that time does not count towards any retention"
            );
        }
    }
}
