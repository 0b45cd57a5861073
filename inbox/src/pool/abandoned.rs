//! A connection that was dropped while busy. It keeps its place in the pool until its backend is free.
//!
//! A backend that waits for a lock or a standby does not notice a closed socket. Were its
//! connection replaced, the server would collect one more such backend with each try.

use std::{pin::pin, sync::Arc, time::Duration};

use oncebox_core::Tag;
use tokio::time::{Instant, timeout};

use super::{
    driver::Pooled,
    probe::{Backend, Probe},
};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// An open connection tells by itself when its backend is done. Looking again only finds a
/// failover or a black hole, and takes a connection beyond the pool.
const WAIT_WHILE_BUSY: Duration = Duration::from_secs(20);

/// Dropping it closes the connection.
pub(super) struct Abandoned {
    pub(super) connection: Option<Pooled>,
    pub(super) probe: Arc<Probe>,
    pub(super) tag: Tag,
    pub(super) reusable: bool,
}

impl Abandoned {
    pub(super) async fn wait_until_free(mut self) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        if answers(connection, &self.probe, self.tag).await && self.reusable {
            // Back to the pool.
            self.connection = None;
        }
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close();
        }
    }
}

/// Returns once the backend is no longer busy, and says whether the connection still leads to it.
async fn answers(connection: &mut Pooled, probe: &Probe, tag: Tag) -> bool {
    let mut drained = pin!(connection.drain());
    let (mut open, mut wait) = (true, FIRST_WAIT);
    while !probe.pool.is_closed() {
        // An answer that the server gave before this time says nothing new.
        let since = Instant::now();
        if open {
            match timeout(wait, &mut drained).await {
                Ok(true) => return true,
                Ok(false) => open = false,
                Err(_) => {}
            }
        } else {
            tokio::time::sleep(wait.min(LONGEST_WAIT)).await;
        }
        let backend = tokio::select! {
            biased;
            answered = &mut drained, if open => match answered {
                true => return true,
                false => {
                    open = false;
                    probe.look_for(tag, since).await
                }
            },
            backend = probe.look_for(tag, since) => backend,
        };
        match backend {
            Backend::Gone => break,
            // With the server down, callers should get that error and not wait for the pool.
            Backend::Refused if !open => break,
            Backend::Busy if open => wait = WAIT_WHILE_BUSY,
            _ => wait = (wait * 2).min(LONGEST_WAIT),
        }
    }
    false
}
