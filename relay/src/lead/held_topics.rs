//! When to look at a held topic again.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A look delays the batch behind it, so a long list is looked at less often.
const INTERVAL_PER_TOPIC: Duration = Duration::from_micros(100);
/// A topic can look fine and still refuse writes. Finding that out aborts a batch, so do it ever less often.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct HeldTopics {
    due: HashMap<String, Instant>,
    /// How often each topic has been released lately, and when last.
    releases: HashMap<String, (u32, Instant)>,
    next_look: Option<Instant>,
}

impl HeldTopics {
    pub(super) fn replace(&mut self, held: Vec<String>) {
        let mut before = std::mem::take(&mut self.due);
        for topic in held {
            match before.remove(&topic) {
                Some(due) => drop(self.due.insert(topic, due)),
                None => self.add(topic),
            }
        }
    }

    pub(super) fn add(&mut self, topic: String) {
        let releases = self.releases.get(&topic).map_or(0, |(count, _)| *count);
        let wait = (LOOK_INTERVAL * (1 << releases.min(8))).min(LONGEST_WAIT);
        self.due.insert(topic, Instant::now() + wait);
    }

    pub(super) fn contains(&self, topic: &str) -> bool {
        self.due.contains_key(topic)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// The topics to look at now.
    pub(super) fn take_due(&mut self) -> Vec<String> {
        let now = Instant::now();
        if self.next_look.is_some_and(|next| now < next) {
            return Vec::new();
        }
        self.next_look = Some(now + LOOK_INTERVAL + INTERVAL_PER_TOPIC * self.due.len() as u32);
        self.releases
            .retain(|_, (_, last)| now - *last < LONGEST_WAIT * 4);
        let due = self.due.iter().filter(|(_, due)| **due <= now);
        due.map(|(topic, _)| topic.clone()).collect()
    }

    pub(super) fn note_release(&mut self, topic: String) {
        self.due.remove(&topic);
        let count = self.releases.get(&topic).map_or(0, |(count, _)| *count);
        self.releases.insert(topic, (count + 1, Instant::now()));
    }
}
