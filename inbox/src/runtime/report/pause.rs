//! Holds handlers back while an operator has paused the consumer.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Gate {
    /// `None` until Postgres has said, so that a restart does not slip a message through.
    paused: watch::Sender<Option<bool>>,
    running: AtomicUsize,
}

/// While one of these exists, a pause has not taken effect.
pub(crate) struct Running<'a>(&'a AtomicUsize);

impl Gate {
    /// Returns what it was before.
    pub(crate) fn set(&self, paused: bool) -> Option<bool> {
        self.paused.send_replace(Some(paused))
    }

    pub(crate) fn has_paused(&self) -> bool {
        *self.paused.borrow() == Some(true) && self.running.load(SeqCst) == 0
    }

    /// `None` if the gate is closed.
    pub(crate) fn enter(&self) -> Option<Running<'_>> {
        // Counted first, or a pause could be confirmed between the look and the count.
        self.running.fetch_add(1, SeqCst);
        let running = Running(&self.running);
        (*self.paused.borrow() == Some(false)).then_some(running)
    }

    pub(crate) async fn opened(&self) {
        let mut paused = self.paused.subscribe();
        // It fails only once the sender is gone.
        let _ = paused.wait_for(|paused| *paused == Some(false)).await;
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
