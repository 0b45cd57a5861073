//! Spares a flood of bad events a recovery each: once a topic has rejected a few for one reason,
//! others of the same kind are held without being sent.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::store::Event;

/// A larger event can compress better and pass, so a lone rejection proves nothing about others.
const REJECTIONS_NEEDED: u32 = 3;
/// So that a raised limit is noticed even if nobody asks for a retry.
const LIFETIME: Duration = Duration::from_secs(30);

/// What a rejected event shares with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    TooLarge,
    NoKey,
}

#[derive(Debug)]
struct Precedent {
    flaw: Flaw,
    rejections: u32,
    smallest: usize,
    error: String,
    latest: Instant,
}

/// By topic. It outlives producers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Precedents(Arc<Mutex<HashMap<String, Vec<Precedent>>>>);

impl Precedents {
    pub(crate) fn forget(&self) {
        self.lock().clear();
    }

    pub(super) fn note(&self, event: &Event<'_>, flaw: Flaw, error: &str) {
        let mut topics = self.lock();
        let precedents = topics.entry(event.topic.to_owned()).or_default();
        let earlier = precedents
            .iter()
            .position(|p| p.flaw == flaw)
            .map(|index| precedents.remove(index));
        precedents.push(Precedent {
            flaw,
            rejections: earlier.as_ref().map_or(1, |p| p.rejections + 1),
            smallest: earlier.map_or(usize::MAX, |p| p.smallest).min(event.size()),
            error: error.to_owned(),
            latest: Instant::now(),
        });
    }

    /// A function that gives the error which an event would meet, if that is known.
    pub(super) fn judge(&self) -> impl Fn(&Event<'_>) -> Option<String> {
        let mut topics = self.lock();
        topics.retain(|_, precedents| {
            precedents.retain(|precedent| precedent.latest.elapsed() < LIFETIME);
            !precedents.is_empty()
        });
        move |event| {
            let applies = |precedent: &&Precedent| {
                precedent.rejections >= REJECTIONS_NEEDED
                    && match precedent.flaw {
                        Flaw::TooLarge => event.size() >= precedent.smallest,
                        Flaw::NoKey => event.key.is_none(),
                    }
            };
            let precedent = topics.get(event.topic)?.iter().find(applies)?;
            Some(format!(
                "not sent, since others like it were just rejected: {}",
                precedent.error
            ))
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Vec<Precedent>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
