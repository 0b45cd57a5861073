//! When to look at a held topic again.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A topic can look fine and still refuse writes. Finding that out aborts a batch, so do it ever less often.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Lookups delay the batch behind them.
const LOOKS_AT_ONCE: usize = 20;

#[derive(Default)]
pub(super) struct HeldTopics {
    due: HashMap<String, Instant>,
    /// How often each topic has been released lately, and when last.
    releases: HashMap<String, (u32, Instant)>,
}

impl HeldTopics {
    pub(super) fn replace(&mut self, held: Vec<String>) {
        self.releases
            .retain(|_, (_, last)| last.elapsed() < LONGEST_WAIT * 4);
        let schedule = |topic: String| {
            let releases = self.releases.get(&topic).map_or(0, |(count, _)| *count);
            let wait = (LOOK_INTERVAL * (1 << releases.min(8))).min(LONGEST_WAIT);
            let due = self
                .due
                .get(&topic)
                .copied()
                .unwrap_or_else(|| Instant::now() + wait);
            (topic, due)
        };
        self.due = held.into_iter().map(schedule).collect();
    }

    /// The topics to look at now, longest waiting first.
    pub(super) fn take_due(&mut self) -> Vec<String> {
        let now = Instant::now();
        let mut due: Vec<_> = self
            .due
            .iter_mut()
            .filter(|(_, due)| **due <= now)
            .collect();
        due.sort_by_key(|(_, due)| **due);
        let postpone = |(topic, due): (&String, &mut Instant)| {
            *due = now + LOOK_INTERVAL;
            topic.clone()
        };
        due.into_iter().take(LOOKS_AT_ONCE).map(postpone).collect()
    }

    pub(super) fn note_release(&mut self, topic: String) {
        self.due.remove(&topic);
        let count = self.releases.get(&topic).map_or(0, |(count, _)| *count);
        self.releases.insert(topic, (count + 1, Instant::now()));
    }
}
