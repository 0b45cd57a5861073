//! Telling the operator about copies that are older than a window remembers.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use tracing::{debug, warn};

use crate::message::Message;

/// A topic that is read again from its start can bring millions.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

static LAST_WARNING: Mutex<Option<Instant>> = Mutex::new(None);

pub(super) fn report_below_floor(consumer: &str, message: &Message) {
    const TEXT: &str = "a copy is older than the window remembers, and is taken for a duplicate";
    let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
    let mut last = LAST_WARNING.lock().unwrap_or_else(PoisonError::into_inner);
    if last.is_some_and(|last| last.elapsed() < WARNING_INTERVAL) {
        debug!(consumer, topic, partition, offset, "{TEXT}");
    } else {
        *last = Some(Instant::now());
        warn!(consumer, topic, partition, offset, "{TEXT}");
    }
}
