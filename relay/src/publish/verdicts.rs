//! What is known about each event of a refused batch, and which to try next. It sends nothing.
//!
//! An event is held only if a broker has refused that very event: by singling it out, or when it
//! was sent alone.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::{
    advice::{self, Scope},
    reports::{Failure, NO_EVENT},
};
use crate::{
    fault::{HeldTopic, Refusal},
    store::Batch,
};

/// A trial judges about this many events in the time that another term would take.
const FEW: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Accepted,
    /// It was not sent, got no answer, or was refused because of a neighbour.
    Unknown,
    /// It was in a record batch that was refused as a whole.
    Suspect,
    /// `None` if it was singled out with others, for which librdkafka keeps no error code.
    Refused(Option<Code>),
}

pub(super) struct Verdicts<'a> {
    batch: &'a Batch,
    verdicts: Vec<Verdict>,
    /// For each event, the earlier one of its key that Kafka must have first. Empty in a
    /// transaction, where nothing that is tried becomes visible.
    predecessors: Vec<Option<usize>>,
    /// Topics that refused events or record batches.
    refusing: HashSet<&'a str>,
    /// Topics that refuse everything.
    closed: BTreeMap<&'a str, Code>,
    /// The events to try, in order, and the others of their topics, in case more are [guilty](Self::expect_more).
    queue: Vec<usize>,
    sequel: Vec<usize>,
    singled_out: usize,
    guilty_suspects: usize,
    innocent_suspects: usize,
}

impl<'a> Verdicts<'a> {
    /// `failures` lists every event that Kafka did not confirm.
    pub(super) fn new(batch: &'a Batch, failures: &[Failure], transactional: bool) -> Self {
        let mut latest = HashMap::new();
        let predecessors = (batch.events().enumerate())
            .filter(|_| !transactional)
            .map(|(index, event)| latest.insert((event.topic, event.key?), index));
        let mut this = Self {
            batch,
            verdicts: vec![Verdict::Accepted; batch.len()],
            predecessors: predecessors.collect(),
            refusing: HashSet::new(),
            closed: BTreeMap::new(),
            queue: Vec::new(),
            sequel: Vec::new(),
            singled_out: failures
                .iter()
                .filter(|failure| {
                    failure.singled_out && advice::scope(failure.code) == Scope::Event
                })
                .count(),
            guilty_suspects: 0,
            innocent_suspects: 0,
        };
        for failure in failures.iter().filter(|failure| failure.tag != NO_EVENT) {
            this.verdicts[failure.tag] = match (this.note_topic(failure), failure.code) {
                (Scope::Event, _) if !failure.singled_out => Verdict::Suspect,
                (Scope::Event, Code::InvalidRecord) => Verdict::Refused(None),
                (Scope::Event, code) => Verdict::Refused(Some(code)),
                _ => Verdict::Unknown,
            };
        }
        this.plan();
        this
    }

    fn plan(&mut self) {
        let (mut samples, mut kinds, mut suspects) = (HashSet::new(), HashSet::new(), Vec::new());
        for (index, event) in self.batch.events().enumerate() {
            match self.verdicts[index] {
                Verdict::Suspect => suspects.push(index),
                Verdict::Unknown if self.refusing.contains(event.topic) => self.sequel.push(index),
                // One event of each other topic shows which of them refuse too.
                Verdict::Unknown if samples.insert(event.topic) => self.queue.push(index),
                // One of its kind, sent alone, brings the error code for all.
                Verdict::Refused(None)
                    if self.may_try(index) && kinds.insert((event.topic, event.key.is_some())) =>
                {
                    self.queue.push(index);
                }
                _ => {}
            }
        }
        // Size is the usual reason that a broker does not put down to one record.
        let largest_first = |&index: &usize| Reverse(self.batch.event(index).size());
        suspects.sort_by_key(largest_first);
        self.sequel.sort_by_key(largest_first);
        self.queue.extend(suspects);
    }

    /// Up to `most` events that can be sent at the same time.
    pub(super) fn next_to_try(&self, most: usize) -> Vec<usize> {
        let sequel = self.sequel.iter().filter(|_| self.expect_more());
        let is_open = |&index: &usize| {
            matches!(
                self.verdicts[index],
                Verdict::Unknown | Verdict::Suspect | Verdict::Refused(None)
            ) && self.may_try(index)
        };
        let candidates = self.queue.iter().chain(sequel).copied();
        candidates.filter(is_open).take(most).collect()
    }

    fn may_try(&self, index: usize) -> bool {
        let predecessor = self.predecessors.get(index).copied().flatten();
        predecessor.is_none_or(|earlier| self.verdicts[earlier] == Verdict::Accepted)
            && !self.closed.contains_key(self.batch.event(index).topic)
    }

    /// Takes the outcome of events that were each sent alone, and says whether it taught anything.
    pub(super) fn note_trial(&mut self, tried: &[usize], failures: &[Failure]) -> bool {
        let failures: HashMap<_, _> = failures.iter().map(|f| (f.tag, f)).collect();
        let mut learned = false;
        for &index in tried {
            let was_suspect = usize::from(self.verdicts[index] == Verdict::Suspect);
            match failures.get(&index).map(|f| (self.note_topic(f), f.code)) {
                None => {
                    self.verdicts[index] = Verdict::Accepted;
                    self.innocent_suspects += was_suspect;
                }
                Some((Scope::Event, code)) => {
                    self.verdicts[index] = Verdict::Refused(Some(code));
                    self.guilty_suspects += was_suspect;
                }
                Some((Scope::Topic, _)) => {}
                Some((Scope::Outage, _)) => continue,
            }
            learned = true;
        }
        learned
    }

    fn note_topic(&mut self, failure: &Failure) -> Scope {
        let (topic, scope) = (
            self.batch.event(failure.tag).topic,
            advice::scope(failure.code),
        );
        match scope {
            Scope::Event => drop(self.refusing.insert(topic)),
            Scope::Topic => drop(self.closed.insert(topic, failure.code)),
            Scope::Outage => {}
        }
        scope
    }

    /// Whether some events have proved guilty, and trying the rest alone beats sending them again.
    pub(super) fn expect_more(&self) -> bool {
        self.guilty_suspects > 0 || (1..FEW).contains(&self.singled_out)
    }

    /// Whether the next attempt would get further than the last.
    pub(super) fn show_a_way_on(&self) -> bool {
        let is_refused = |verdict: &Verdict| matches!(verdict, Verdict::Refused(_));
        !self.closed.is_empty()
            || self.innocent_suspects > 0
            || self.verdicts.iter().any(is_refused)
    }

    pub(super) fn into_refusal(self) -> Option<Refusal> {
        let mut refusal = Refusal::new(self.batch.last_seq());
        let judged = || self.batch.events().zip(&self.verdicts);
        let mut codes = HashMap::new();
        for (event, verdict) in judged() {
            // Only these are singled out.
            if let Verdict::Refused(Some(code @ (Code::InvalidRecord | Code::InvalidTimestamp))) =
                verdict
            {
                codes.insert((event.topic, event.key.is_some()), *code);
            }
        }
        for (event, verdict) in judged() {
            if let Verdict::Refused(code) = verdict {
                let code = code.or(codes.get(&(event.topic, event.key.is_some())).copied());
                let error = advice::for_event(&event, code);
                refusal.hold_event(event.seq, event.id, event.topic, error);
            }
        }
        let closed = self.closed.iter();
        refusal.holds.topics = closed
            .map(|(topic, code)| HeldTopic::new(topic, advice::for_topic(topic, *code)))
            .collect();
        refusal
            .topics
            .extend(self.refusing.iter().map(|&topic| topic.to_owned()));
        refusal.pack_fewer = self.innocent_suspects > 0 && self.guilty_suspects == 0;
        self.show_a_way_on().then_some(refusal)
    }
}
