//! How a client finds its own transaction among the server's backends.
//!
//! A transaction holds a *tag*: a shared advisory lock that nothing ever waits for. Unlike a process
//! id, it is known before the server has answered, holds behind a pooler, lasts through the
//! commit's wait for a standby, and is gone after a restart or a failover.

use std::sync::{
    LazyLock,
    atomic::{AtomicU32, Ordering},
};

use uuid::Uuid;

/// The first key of every tag.
pub(crate) const CLASS: i32 = i32::from_be_bytes(*b"once");

/// Names a transaction on the server. See `Limits::tag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub(crate) i32);

impl Tag {
    /// Should another process pick the same, one of the two only waits a little longer.
    pub fn unique() -> Self {
        static NEXT: LazyLock<AtomicU32> =
            LazyLock::new(|| AtomicU32::new(Uuid::new_v4().as_fields().0));
        Self((NEXT.fetch_add(1, Ordering::Relaxed) & (u32::MAX >> 1)).cast_signed())
    }

    pub(crate) fn take(self) -> String {
        format!("pg_try_advisory_xact_lock_shared({CLASS}, {})", self.0)
    }
}
