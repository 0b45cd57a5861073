//! Telling the operator about skipped copies that may have been other messages.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{debug, warn};

use crate::{message::Message, store::ids::Verdict};

/// A topic that is read again from its start can bring millions.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

static LAST_WARNING: Mutex<Option<Instant>> = Mutex::new(None);

pub(crate) fn report_if_doubtful(consumer: &str, message: &Message, verdict: Verdict) {
    let text = match verdict {
        Verdict::BelowFloor => {
            "a copy is older than the window remembers, and is taken for a duplicate"
        }
        Verdict::OtherKey => {
            "a copy is skipped for its id, but has another key than the first: check the id source"
        }
        _ => return,
    };
    let (topic, partition, offset) = (message.topic(), message.partition(), message.offset());
    let mut last = LAST_WARNING.lock();
    if last.is_some_and(|last| last.elapsed() < WARNING_INTERVAL) {
        debug!(consumer, topic, partition, offset, "{text}");
    } else {
        *last = Some(Instant::now());
        warn!(consumer, topic, partition, offset, "{text}");
    }
}
