//! Faults that wait for a certain request.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;

use crate::eventually;

/// What befalls a request. See [`Proxy::on_request`](super::Proxy::on_request).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The server never gets it, and the connection is cut.
    LoseRequest,
    /// The server gets it. Its reply is dropped, and the connection is cut.
    LoseReply,
    /// The server gets it. From then on the connection is silent, but stays open.
    SwallowReply,
    /// The server gets it this much later, even if the client has gone by then.
    Delay(Duration),
}

/// Tells whether a [`Mishap`] has happened.
#[derive(Clone, Debug)]
pub struct Trigger(Arc<State>);

#[derive(Debug, Default)]
struct State {
    fired: AtomicBool,
    disarmed: AtomicBool,
}

impl Trigger {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn fire(&self) {
        self.0.fired.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_disarmed(&self) -> bool {
        self.0.disarmed.load(Ordering::SeqCst)
    }

    /// Whether a request has matched.
    pub fn has_fired(&self) -> bool {
        self.0.fired.load(Ordering::SeqCst)
    }

    /// Lets later requests pass, if none has matched yet.
    pub fn disarm(&self) {
        self.0.disarmed.store(true, Ordering::SeqCst);
    }

    /// Waits until a request has matched.
    pub async fn fired(&self) -> Result<()> {
        let fired = || async { Ok(self.has_fired()) };
        eventually("the proxy sees the request", fired).await
    }
}

type Predicate = Box<dyn FnMut(&[u8]) -> bool + Send>;

pub(super) struct Armed {
    mishap: Mishap,
    matches: Predicate,
    trigger: Trigger,
}

impl fmt::Debug for Armed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.mishap.fmt(f)
    }
}

pub(super) fn arm(
    mishap: Mishap,
    matches: impl FnMut(&[u8]) -> bool + Send + 'static,
) -> (Armed, Trigger) {
    let trigger = Trigger::new();
    let armed = Armed {
        mishap,
        matches: Box::new(matches),
        trigger: trigger.clone(),
    };
    (armed, trigger)
}

/// Takes the first trigger that matches `chunk` off the list.
pub(super) fn fire(triggers: &mut Vec<Armed>, chunk: &[u8]) -> Option<Mishap> {
    triggers.retain(|armed| !armed.trigger.is_disarmed());
    let index = (triggers.iter_mut()).position(|armed| (armed.matches)(chunk))?;
    let armed = triggers.remove(index);
    armed.trigger.fire();
    Some(armed.mishap)
}

/// Whether `chunk` holds `text`, in any letter case. SQL crosses a plain connection as text.
pub fn contains(chunk: &[u8], text: &str) -> bool {
    let mut windows = chunk.windows(text.len().max(1));
    windows.any(|window| window.eq_ignore_ascii_case(text.as_bytes()))
}

/// Whether `chunk` holds librdkafka's request to commit a transaction.
pub fn is_kafka_commit(mut chunk: &[u8]) -> bool {
    const END_TXN: [u8; 2] = 26u16.to_be_bytes();
    while let Some((length, rest)) = chunk.split_first_chunk()
        && let Some((request, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        // Up to version 2, the last byte tells a commit from an abort.
        if request.starts_with(&END_TXN) && request.ends_with(&[1]) {
            return true;
        }
        chunk = rest;
    }
    false
}
