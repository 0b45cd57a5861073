//! Judges a sample: what is wrong, and what to do about it.

use std::cmp::Reverse;

use oncebox_core::Schema;

use super::link::Link;
use crate::{
    consumers::status::{ConsumerState, ConsumerStatus},
    status::Status,
    text::age,
    words::{count, shortened},
};

/// A relay that keeps up publishes an event long before this.
const OLD_EVENT_SECONDS: f64 = 60.0;
const OLD_TRANSACTION_SECONDS: f64 = 600.0;

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Good,
    Plain,
    Warning,
    Bad,
}

pub(super) struct Concern {
    pub(super) tone: Tone,
    /// What is wrong, and after a colon what to do.
    pub(super) sentence: String,
    /// The relay's or the consumer's own words.
    pub(super) detail: Option<String>,
    pub(super) link: Link,
}

pub(super) fn tone_of(state: ConsumerState) -> Tone {
    match state {
        ConsumerState::Flowing => Tone::Good,
        ConsumerState::Paused | ConsumerState::Behind | ConsumerState::Retrying => Tone::Warning,
        ConsumerState::Stalled | ConsumerState::Gone => Tone::Bad,
    }
}

/// The worst first.
pub(super) fn of(status: &Status, uses_outbox: bool, schema: &Schema) -> Vec<Concern> {
    let mut found = Concerns(Vec::new());
    found.look_at_relay(status, uses_outbox, schema);
    found.look_at_outbox(status);
    for consumer in &status.consumers {
        found.look_at_consumer(consumer);
    }
    found.0.sort_by_key(|concern| Reverse(concern.tone));
    found.0
}

struct Concerns(Vec<Concern>);

impl Concerns {
    fn add(&mut self, tone: Tone, link: Link, sentence: String, detail: Option<&str>) {
        let detail = detail.map(|text| shortened(text, 400));
        self.0.push(Concern {
            tone,
            sentence,
            detail,
            link,
        });
    }

    fn look_at_relay(&mut self, status: &Status, uses_outbox: bool, schema: &Schema) {
        let relay = &status.relay;
        let (tone, sentence) = match (relay.paused_seconds, &relay.leader, &relay.problem) {
            (Some(seconds), ..) => (
                Tone::Warning,
                format!(
                    "Publishing has been paused for {}: resume it when you are ready.",
                    age(seconds)
                ),
            ),
            (None, _, Some(_)) => (
                Tone::Bad,
                "The relay cannot publish: mend what it reports.".to_owned(),
            ),
            (None, None, None) if uses_outbox => (
                Tone::Bad,
                format!(
                    "No relay is running, so nothing is published: start `{}`.",
                    schema.command("relay")
                ),
            ),
            _ => return,
        };
        self.add(tone, Link::to("outbox"), sentence, relay.problem.as_deref());
    }

    fn look_at_outbox(&mut self, status: &Status) {
        let outbox = || Link::to("outbox");
        let held: Vec<_> = status
            .pending
            .iter()
            .filter(|topic| topic.held.is_some())
            .collect();
        if let Some(first) = held.first() {
            let what = match held.len() {
                1 => format!("the topic {}", shortened(&first.topic, 80)),
                topics => count(topics, "topic"),
            };
            let sentence = format!(
                "The relay cannot publish to {what}: mend that in Kafka, and it goes on by itself."
            );
            self.add(Tone::Bad, outbox(), sentence, first.held.as_deref());
        }
        if status.held_keys > 0 {
            let keys = count(status.held_keys, "key");
            let sentence =
                format!("Kafka has refused events, which hold up {keys}: retry or discard them.");
            self.add(Tone::Warning, outbox(), sentence, None);
        }
        let is_publishing = status.relay.leader.is_some() && status.relay.paused_seconds.is_none();
        // A held key's events are old too, and are told of above. Each key is allowed a hundred.
        let free = status.pending.iter().filter(|topic| topic.held.is_none());
        let late = free.filter(|topic| topic.events > 100 * status.held_keys);
        let oldest = late
            .filter_map(|topic| topic.oldest_seconds)
            .fold(0.0, f64::max);
        if is_publishing && oldest > OLD_EVENT_SECONDS {
            let sentence = format!(
                "The oldest event has waited {}: see whether the backlog shrinks.",
                age(oldest)
            );
            self.add(Tone::Warning, outbox(), sentence, None);
        }
        if let Some(seconds) = status.timers.overdue_seconds {
            let (timers, by) = (count(status.timers.overdue, "timer"), age(seconds));
            let sentence = format!(
                "{timers} should have fired up to {by} ago: make sure that a relay of this release leads."
            );
            self.add(
                Tone::Warning,
                Link::to("timers").with("overdue", true),
                sentence,
                None,
            );
        }
        if let Some(open) = &status.oldest_transaction
            && let Some(seconds) = open
                .seconds
                .filter(|seconds| *seconds > OLD_TRANSACTION_SECONDS)
        {
            let sentence = format!(
                "A transaction has kept vacuum from the outbox for {}: end it if you can.",
                age(seconds)
            );
            self.add(Tone::Warning, outbox(), sentence, Some(&open.who));
        }
    }

    fn look_at_consumer(&mut self, consumer: &ConsumerStatus) {
        let name = shortened(&consumer.name, 80);
        let page = Link::consumer(&consumer.name);
        let advice = match consumer.state {
            ConsumerState::Flowing => None,
            ConsumerState::Paused => Some("resume it when you are ready"),
            ConsumerState::Behind => Some("see whether its lag shrinks"),
            ConsumerState::Retrying => Some("watch whether the failure passes"),
            ConsumerState::Stalled => Some("mend what it waits for, and it goes on by itself"),
            ConsumerState::Gone => Some("start it again"),
        };
        if let Some(advice) = advice {
            let sentence = format!(
                "The consumer {name} is {}: {advice}.",
                consumer.state.as_str()
            );
            self.add(
                tone_of(consumer.state),
                page.clone(),
                sentence,
                consumer.reason.as_deref(),
            );
        }
        if consumer.gaps > 0 {
            let gaps = count(consumer.gaps, "gap");
            let sentence = format!(
                "The consumer {name} has {gaps} in what it has read: find out what it missed."
            );
            self.add(Tone::Bad, page, sentence, None);
        }
        if consumer.set_aside > 0 {
            let messages = count(consumer.set_aside, "message");
            let sentence = format!(
                "The consumer {name} has set {messages} aside: mend the cause and retry, or discard."
            );
            self.add(
                Tone::Warning,
                Link::failures(Some(&consumer.name)),
                sentence,
                None,
            );
        }
    }
}
