//! Decides what is wrong, and what to do about it. The command and the pages only render this.

use std::cmp::Reverse;

use oncebox_core::Schema;

use super::{
    concerns::{Concern, Subject, Tone},
    figures::Status,
    pause_note,
    relay::{RelayState, RelayStatus},
};
use crate::{
    consumers::status::{ConsumerState, ConsumerStatus},
    text::age,
    words::{count, number, shortened},
};

#[cfg(test)]
mod tests;

/// A relay that keeps up publishes an event long before this.
const OLD_EVENT_SECONDS: f64 = 60.0;
const OLD_TRANSACTION_SECONDS: f64 = 600.0;
/// The events behind a held key are old too, and the outbox has no index to count them by.
const EVENTS_PER_HELD_KEY: i64 = 100;

/// The worst first. Unless `expects_relay`, an outbox that nothing waits in needs none.
pub(crate) fn all(status: &Status, expects_relay: bool, schema: &Schema) -> Vec<Concern> {
    let mut found = Found(Vec::new(), schema);
    let has_work = !status.pending.is_empty() || status.timers.waiting > 0;
    found.look_at_relay(&status.relay, expects_relay || has_work);
    found.look_at_outbox(status);
    for consumer in &status.consumers {
        found.0.extend_from_slice(&consumer.problems);
    }
    found.worst_first()
}

/// Sets a consumer's `problems`, and adds to its `reason`, which so far is its worst instance's.
/// `other_key_record` is the last copy that it skipped despite its key, if that is recent.
pub(crate) fn consumer(
    consumer: &mut ConsumerStatus,
    other_key_record: Option<&str>,
    schema: &Schema,
) {
    let mut found = Found(Vec::new(), schema);
    let more = found.look_at_consumer(consumer, other_key_record);
    let reasons = consumer.reason.take().into_iter().chain(more);
    consumer.reason = reasons.reduce(|all, next| format!("{all}; {next}"));
    consumer.problems = found.worst_first();
}

struct Found<'a>(Vec<Concern>, &'a Schema);

impl Found<'_> {
    fn add(
        &mut self,
        (tone, subject): (Tone, Subject),
        label: &str,
        command: &str,
        sentence: String,
    ) -> &mut Concern {
        let place = self.0.len();
        self.0.push(Concern {
            tone,
            sentence,
            detail: None,
            command: self.1.command(command),
            subject,
            label: label.to_owned(),
        });
        &mut self.0[place]
    }

    fn worst_first(mut self) -> Vec<Concern> {
        self.0.sort_by_key(|concern| Reverse(concern.tone));
        self.0
    }

    fn look_at_relay(&mut self, relay: &RelayStatus, is_needed: bool) {
        let (warning, bad) = ((Tone::Warning, Subject::Relay), (Tone::Bad, Subject::Relay));
        if let Some(time) = relay.paused_seconds.map(age) {
            let text =
                format!("Publishing has been paused for {time}: resume it when you are ready.");
            self.add(warning.clone(), "paused", "resume", text).detail =
                pause_note::describe(&relay.paused_by, &relay.pause_reason);
        }
        match relay.state() {
            RelayState::Failing(problem) => {
                let text = "The relay cannot publish: mend what it reports.".to_owned();
                self.add(bad, "failing", "check", text).detail = Some(problem.to_owned());
            }
            RelayState::Absent if is_needed || relay.problem.is_some() => {
                // During a pause, a relay would publish nothing either.
                let kind = relay.paused_seconds.map_or(bad, |_| warning);
                let start = self.1.command("relay");
                let text =
                    format!("No relay is running, so nothing is published: start `{start}`.");
                let last = |problem| format!("before the last one stopped, it reported: {problem}");
                self.add(kind, "not running", "relay", text).detail =
                    relay.problem.as_ref().map(last);
            }
            RelayState::Absent | RelayState::Working => {}
        }
    }

    fn look_at_outbox(&mut self, status: &Status) {
        let warning = || (Tone::Warning, Subject::Outbox);
        // The relay's own words are in its own concern.
        let hindrance = status.relay.hindrance();
        let hindrance = hindrance.as_ref().and_then(|all| all.split(':').next());
        let topics = || status.pending.iter();
        let held: Vec<_> = topics().filter(|topic| topic.held.is_some()).collect();
        if let Some(first) = held.first() {
            let topics = count(held.len(), "topic");
            let what = match held.len() {
                1 => format!("the topic {}", shortened(&first.topic, 80)),
                _ => topics.clone(),
            };
            let text = match hindrance {
                None => format!(
                    "The relay cannot publish to {what}: mend that in Kafka, and it goes on by itself."
                ),
                Some(why) => format!(
                    "The relay could not publish to {what} when it last tried: mend that in Kafka. Nothing is tried again while {why}."
                ),
            };
            let (kind, label) = ((Tone::Bad, Subject::Outbox), format!("{topics} held"));
            self.add(kind, &label, "failed list", text).detail = first.held.clone();
        }
        if status.held_keys > 0 {
            let keys = count(status.held_keys, "key");
            let text =
                format!("Kafka has refused events, which hold up {keys}: retry or discard them.");
            self.add(warning(), &format!("{keys} held"), "failed list", text);
        }
        let free = topics().filter(|topic| topic.held.is_none());
        let free = free.filter(|topic| topic.events > EVENTS_PER_HELD_KEY * topic.held_keys);
        let ages = free.filter_map(|topic| topic.oldest_seconds);
        let oldest = ages.fold(0.0, f64::max);
        if hindrance.is_none() && oldest > OLD_EVENT_SECONDS {
            let time = age(oldest);
            let text = format!("An event has waited {time}: see whether the backlog shrinks.");
            self.add(warning(), "late", "status --watch", text);
        }
        if let Some(time) = status.timers.overdue_seconds.map(age) {
            let advice = match hindrance {
                Some(why) => format!("none fires while {why}"),
                None => "make sure that the leader is of this release, and end any transaction that locks a timer".to_owned(),
            };
            let (overdue, kind) = (status.timers.overdue, (Tone::Warning, Subject::Timers));
            let (timers, label) = (count(overdue, "timer"), number(overdue) + " overdue");
            let text = format!("{timers} should have fired up to {time} ago: {advice}.");
            self.add(kind, &label, "timers list --overdue", text);
        }
        if let Some(open) = &status.oldest_transaction
            && let Some(seconds) = open.seconds
            && seconds > OLD_TRANSACTION_SECONDS
        {
            let time = age(seconds);
            let text = format!(
                "A transaction has kept vacuum from the outbox for {time}: end it if you can."
            );
            self.add(warning(), "no vacuum", "status --watch", text)
                .detail = Some(open.who.clone());
        }
    }

    /// `text` goes on from the consumer's name. `command` ends where that name follows.
    fn add_about(&mut self, name: &str, tone: Tone, command: &str, text: &str) -> &mut Concern {
        let kind = (tone, Subject::Consumer(name.to_owned()));
        let sentence = format!("The consumer {} {text}.", shortened(name, 80));
        let label = text.split(':').next().unwrap_or(text);
        self.add(kind, label, &format!("{command} {name}"), sentence)
    }

    /// Returns the clauses that the consumer's `reason` has beside its instance's.
    fn look_at_consumer(&mut self, consumer: &ConsumerStatus, record: Option<&str>) -> Vec<String> {
        let (name, state, mut reasons) = (&consumer.name, consumer.state, Vec::new());
        let clause = |concern: &Concern| format!("it {}: see `{}`", concern.label, concern.command);
        let advice = match state {
            // Its instances say `paused` for a moment after a resume too.
            ConsumerState::Flowing | ConsumerState::Paused => None,
            ConsumerState::Behind => Some("see whether its lag shrinks"),
            ConsumerState::Retrying => Some("watch whether the failure passes"),
            // A partition that is stopped at a gap waits for an operator.
            ConsumerState::Stalled if consumer.gaps > 0 => Some("mend what it waits for"),
            ConsumerState::Stalled => Some("mend what it waits for, and it goes on by itself"),
            ConsumerState::Gone if consumer.paused => Some("start it before you resume it"),
            ConsumerState::Gone => Some("start it again"),
        };
        if let Some(advice) = advice {
            let text = format!("is {}: {advice}", state.as_str());
            let concern = self.add_about(name, state.tone(), "consumers", &text);
            concern.detail = consumer.reason.clone();
        }
        if state == ConsumerState::Flowing && consumer.lag.is_none() {
            let text = "has an unknown lag: if that lasts, see whether its instances have all its partitions";
            self.add_about(name, Tone::Warning, "consumers", text);
        }
        if consumer.paused {
            let text = "is paused: resume it when you are ready";
            let concern = self.add_about(name, Tone::Warning, "resume --consumer", text);
            concern.detail = pause_note::describe(&consumer.paused_by, &consumer.pause_reason);
            reasons.push(clause(concern));
        }
        if consumer.gaps > 0 {
            let gaps = count(consumer.gaps, "gap");
            let text = format!("has {gaps} in what it has read: find out what it missed");
            let concern = self.add_about(name, Tone::Bad, "gaps list --consumer", &text);
            reasons.push(clause(concern));
        }
        if consumer.set_aside > 0 {
            let messages = count(consumer.set_aside, "message");
            let text = format!("has set {messages} aside: mend the cause and retry, or discard");
            let concern = self.add_about(name, Tone::Warning, "failed list --consumer", &text);
            concern.subject = Subject::SetAside(name.clone());
        }
        if let Some(record) = record {
            let copies = match consumer.other_keys {
                1 => "1 skipped copy".to_owned(),
                many => format!("{many} skipped copies"),
            };
            let detail =
                format!("{copies} had another key than the first with that id, last at {record}");
            reasons.push(detail.clone());
            let text = "may have taken a message for a copy: check that its id source tells messages apart";
            self.add_about(name, Tone::Plain, "consumers", text).detail = Some(detail);
        }
        reasons
    }
}
