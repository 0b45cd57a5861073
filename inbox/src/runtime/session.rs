//! What the source and the workers share during one session.
//!
//! A session is one run of the source, on one run of Postgres. Whatever casts doubt on its progress
//! ends it. The next starts from the offsets that Postgres holds, and the inbox drops what is then
//! read twice.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    context::Context,
    queue::{buffer::Buffer, scheduler::Scheduler},
};
use crate::error::Error;

/// `S` is what the source keeps for each partition.
pub(crate) struct Session<S> {
    pub(crate) context: Arc<Context>,
    pub(crate) scheduler: Scheduler<S>,
    /// Messages were queued in Postgres, and can run at once.
    pub(crate) queued: Notify,
    /// Begin nothing new.
    pub(crate) stopping: CancellationToken,
    /// The handlers have ended: the source records its progress, and ends too.
    pub(crate) closing: CancellationToken,
    /// Why the session ended by itself.
    failure: Mutex<Option<Error>>,
}

impl<S> Session<S> {
    pub(super) fn new(context: Arc<Context>, stop: &CancellationToken) -> Self {
        Self {
            scheduler: Scheduler::new(context.config.clone()),
            context,
            queued: Notify::new(),
            stopping: stop.child_token(),
            closing: CancellationToken::new(),
            failure: Mutex::default(),
        }
    }

    pub(crate) fn buffer(&self) -> MutexGuard<'_, Buffer<S>> {
        self.scheduler.buffer()
    }

    /// Waits, but no longer than until the session stops.
    pub(super) async fn rest(&self, wait: Duration) {
        self.stopping.run_until_cancelled(sleep(wait)).await;
    }

    /// Ends the session. The first reason counts.
    pub(crate) fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
        self.stopping.cancel();
    }

    pub(super) fn take_failure(&self) -> Option<Error> {
        self.failure.lock().take()
    }
}
