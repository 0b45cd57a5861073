//! Where a poll may start, so that it need not walk past dead and held rows again.

/// Every row below `next_seq` that `snapshot` could see has been examined. The default starts at the
/// lowest row.
#[derive(Clone, Default)]
pub(crate) struct Hint {
    pub(super) next_seq: i64,
    pub(super) snapshot: Option<String>,
    /// Orders snapshots by when they were taken.
    taken: Option<std::time::Instant>,
}

impl Hint {
    pub(crate) fn next_seq(&self) -> i64 {
        self.next_seq
    }

    /// Notes that `snapshot` sees no unexamined row below `cleared_to`.
    pub(super) fn advance(&mut self, snapshot: Option<String>, cleared_to: i64) {
        // A paused relay examines nothing, and gets its own snapshot back.
        if snapshot != self.snapshot {
            (self.snapshot, self.taken) = (snapshot, Some(std::time::Instant::now()));
            self.next_seq = self.next_seq.max(cleared_to);
        }
    }

    /// Has the rows from `seq` on examined again.
    pub(crate) fn rewind(&mut self, seq: i64) {
        self.next_seq = self.next_seq.min(seq);
    }

    /// Claims only what both hints do.
    pub(crate) fn merge(&mut self, mut other: Self) {
        if other.taken < self.taken {
            std::mem::swap(self, &mut other);
        }
        self.rewind(other.next_seq);
    }
}
