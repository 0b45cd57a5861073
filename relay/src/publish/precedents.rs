//! Spares a flood of bad events a recovery each: once a topic has rejected one, others that are
//! certain to meet the same fate are held without being sent.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use super::{Admin, Producer};
use crate::store::Event;

/// So that a raised limit is noticed even if nobody asks for a retry.
const LIFETIME: Duration = Duration::from_secs(30);
/// Kafka compresses lz4 in independent blocks of this size.
const LZ4_BLOCK_BYTES: usize = 64 << 10;

/// What a rejected event may share with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    TooLarge,
    NoKey,
}

#[derive(Debug)]
struct Precedent {
    /// The rejected event's size on the wire.
    size: usize,
    error: String,
    at: Instant,
}

/// By topic. It outlives producers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Precedents(Arc<Mutex<ByTopic>>);

type ByTopic = HashMap<String, Vec<(Flaw, Precedent)>>;

impl Precedents {
    pub(crate) fn forget(&self) {
        self.lock().clear();
    }

    pub(super) fn note(&self, producer: &Producer, event: &Event<'_>, flaw: Flaw, error: &str) {
        let size = match flaw {
            Flaw::TooLarge => wire_size(producer, event),
            // Another rule of the broker's may have been the reason.
            Flaw::NoKey => is_compacted(producer, event.topic).then_some(0),
        };
        let Some(size) = size else { return };
        let (error, at) = (error.to_owned(), Instant::now());
        let mut topics = self.lock();
        let precedents = topics.entry(event.topic.to_owned()).or_default();
        precedents.retain(|(earlier, _)| *earlier != flaw);
        precedents.push((flaw, Precedent { size, error, at }));
    }

    /// A function that gives the error which an event would meet, if that is known.
    pub(super) fn judge(&self, producer: &Producer) -> impl Fn(&Event<'_>) -> Option<String> {
        let mut topics = self.lock();
        topics.retain(|_, precedents| {
            precedents.retain(|(_, precedent)| precedent.at.elapsed() < LIFETIME);
            !precedents.is_empty()
        });
        move |event| {
            let applies = |(flaw, precedent): &&(Flaw, Precedent)| match flaw {
                // The plain size comes first, to spare most events the compression.
                Flaw::TooLarge => {
                    event.size() >= precedent.size
                        && wire_size(producer, event) >= Some(precedent.size)
                }
                Flaw::NoKey => event.key.is_none(),
            };
            let (_, precedent) = topics.get(event.topic)?.iter().find(applies)?;
            Some(format!(
                "not sent, since one like it was just rejected: {}",
                precedent.error
            ))
        }
    }

    fn lock(&self) -> MutexGuard<'_, ByTopic> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// About what a broker measures, which is the compressed size. `None` for a codec that we cannot imitate.
fn wire_size(producer: &Producer, event: &Event<'_>) -> Option<usize> {
    let parts = [
        event.key.unwrap_or_default(),
        event.headers,
        event.payload.unwrap_or_default(),
    ];
    let blocks = parts
        .into_iter()
        .flat_map(|part| part.chunks(LZ4_BLOCK_BYTES));
    match producer.config.kafka.get("compression.codec") {
        None | Some("lz4") => Some(
            blocks
                .map(|block| lz4_flex::compress(block).len().min(block.len()))
                .sum(),
        ),
        Some("none") => Some(event.size()),
        Some(_) => None,
    }
}

fn is_compacted(producer: &Producer, topic: &str) -> bool {
    let policy = Admin::connect(&producer.config)
        .ok()
        .and_then(|admin| admin.setting(topic, "cleanup.policy").ok()?);
    policy.is_some_and(|policy| policy.contains("compact"))
}
