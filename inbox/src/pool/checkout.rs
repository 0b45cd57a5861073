//! A pooled connection that keeps its place in the pool for as long as its backend is busy.
//!
//! A backend that waits for a lock or a standby does not notice a closed socket. Were its
//! connection replaced, the server would collect one more such backend with each try.

use std::{pin::pin, sync::Arc, time::Duration};

use oncebox_core::Tag;
use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};

use super::{
    driver::Pooled,
    probe::{Backend, Probe},
};
use crate::transaction::Condition;

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// An open connection tells by itself when its backend is done. Looking again only finds a
/// failover or a black hole, and takes a connection beyond the pool.
const WAIT_WHILE_BUSY: Duration = Duration::from_secs(20);

pub(super) struct Checkout {
    connection: Option<Pooled>,
    probe: Arc<Probe>,
    /// The transaction on this connection must carry it.
    pub(super) tag: Tag,
    /// It stays `Busy` through a dropped future or a panic.
    pub(super) condition: Condition,
}

impl Checkout {
    pub(super) fn new(connection: Pooled, probe: Arc<Probe>) -> Self {
        Self {
            connection: Some(connection),
            probe,
            tag: Tag::unique(),
            condition: Condition::Busy,
        }
    }

    pub(super) fn connection(&mut self) -> &mut Pooled {
        self.connection
            .as_mut()
            .expect("only `drop` takes the connection")
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let connection = self.connection.take();
        if self.condition == Condition::Idle {
            return;
        }
        let abandoned = Abandoned {
            connection,
            probe: self.probe.clone(),
            tag: self.tag,
            reusable: self.condition == Condition::Busy,
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(abandoned.wait_until_free());
        }
    }
}

/// Dropping it closes the connection.
struct Abandoned {
    connection: Option<Pooled>,
    probe: Arc<Probe>,
    tag: Tag,
    reusable: bool,
}

impl Abandoned {
    async fn wait_until_free(mut self) {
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
