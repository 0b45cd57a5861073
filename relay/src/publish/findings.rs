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
    delivery_reports::{Failure, NO_EVENT},
};
use crate::{
    refusal::{HeldTopic, Refusal},
    store::Batch,
};

/// About this many events can be sent one by one in the time that another term would take.
const FEW: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Finding {
    Accepted,
    /// It was not sent, got no answer, or was refused because of a neighbour.
    Unknown,
    /// It was in a record batch that was refused as a whole, with this code.
    Suspect(Code),
    /// `None` if it was singled out with others, for which librdkafka keeps no error code.
    Refused(Option<Code>),
}

pub(super) struct Findings<'a> {
    batch: &'a Batch,
    findings: Vec<Finding>,
    /// For each event, the earlier one of its key that Kafka must have first. Empty in a
    /// transaction, where nothing that is tried becomes visible.
    predecessors: Vec<Option<usize>>,
    /// Topics that refused events or record batches.
    refusing: HashSet<&'a str>,
    /// Topics that refuse everything.
    closed: BTreeMap<&'a str, Code>,
    /// The events to try, in order, and the others of their topics, in case more are [refused](Self::expect_more).
    queue: Vec<usize>,
    sequel: Vec<usize>,
    singled_out: usize,
    /// How many suspects, sent one by one, did or did not explain their record batch's refusal.
    confirmed: usize,
    cleared: usize,
}

impl<'a> Findings<'a> {
    /// `failures` lists every event that Kafka did not confirm.
    pub(super) fn new(batch: &'a Batch, failures: &[Failure], transactional: bool) -> Self {
        let mut latest = HashMap::new();
        let predecessors = (batch.events().enumerate())
            .filter(|_| !transactional)
            .map(|(index, event)| latest.insert((event.topic, event.key?), index));
        let mut this = Self {
            batch,
            findings: vec![Finding::Accepted; batch.len()],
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
            confirmed: 0,
            cleared: 0,
        };
        for failure in failures.iter().filter(|failure| failure.tag != NO_EVENT) {
            this.findings[failure.tag] = match (this.note_topic(failure), failure.code) {
                (Scope::Event, code) if !failure.singled_out => Finding::Suspect(code),
                (Scope::Event, Code::InvalidRecord) => Finding::Refused(None),
                (Scope::Event, code) => Finding::Refused(Some(code)),
                _ => Finding::Unknown,
            };
        }
        this.plan();
        this
    }

    fn plan(&mut self) {
        let (mut samples, mut kinds, mut suspects) = (HashSet::new(), HashSet::new(), Vec::new());
        for (index, event) in self.batch.events().enumerate() {
            match self.findings[index] {
                Finding::Suspect(_) => suspects.push(index),
                Finding::Unknown if self.refusing.contains(event.topic) => self.sequel.push(index),
                // One event of each other topic shows which of them refuse too.
                Finding::Unknown if samples.insert(event.topic) => self.queue.push(index),
                // One of its kind, sent alone, brings the error code for all.
                Finding::Refused(None)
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
                self.findings[index],
                Finding::Unknown | Finding::Suspect(_) | Finding::Refused(None)
            ) && self.may_try(index)
        };
        let candidates = self.queue.iter().chain(sequel).copied();
        candidates.filter(is_open).take(most).collect()
    }

    fn may_try(&self, index: usize) -> bool {
        let predecessor = self.predecessors.get(index).copied().flatten();
        predecessor.is_none_or(|earlier| self.findings[earlier] == Finding::Accepted)
            && !self.closed.contains_key(self.batch.event(index).topic)
    }

    /// Takes the outcome of events that were each sent alone, and says whether it taught anything.
    pub(super) fn note_round(&mut self, tried: &[usize], failures: &[Failure]) -> bool {
        let failures: HashMap<_, _> = failures.iter().map(|f| (f.tag, f)).collect();
        let mut learned = false;
        for &index in tried {
            let batch_code = match self.findings[index] {
                Finding::Suspect(code) => Some(code),
                _ => None,
            };
            match failures.get(&index).map(|f| (self.note_topic(f), f.code)) {
                None => {
                    self.findings[index] = Finding::Accepted;
                    self.cleared += usize::from(batch_code.is_some());
                }
                Some((Scope::Event, code)) => {
                    self.findings[index] = Finding::Refused(Some(code));
                    match batch_code {
                        // A broker looks at the size first, so this event fits where its record batch did not.
                        Some(batch_code) if is_size(batch_code) && !is_size(code) => {
                            self.cleared += 1
                        }
                        Some(_) => self.confirmed += 1,
                        None => {}
                    }
                }
                Some((Scope::Topic, _)) => {}
                Some((Scope::Outage, _)) => continue,
            }
            learned = true;
        }
        learned
    }

    fn note_topic(&mut self, failure: &Failure) -> Scope {
        let topic = self.batch.event(failure.tag).topic;
        let scope = advice::scope(failure.code);
        match scope {
            Scope::Event => drop(self.refusing.insert(topic)),
            Scope::Topic => drop(self.closed.insert(topic, failure.code)),
            Scope::Outage => {}
        }
        scope
    }

    /// Whether some events have been refused alone, and trying the rest alone beats sending them again.
    pub(super) fn expect_more(&self) -> bool {
        self.confirmed > 0 || (1..FEW).contains(&self.singled_out)
    }

    /// Whether the next attempt would get further than the last.
    pub(super) fn show_a_way_on(&self) -> bool {
        let is_refused = |finding: &Finding| matches!(finding, Finding::Refused(_));
        !self.closed.is_empty() || self.cleared > 0 || self.findings.iter().any(is_refused)
    }

    /// Whether an event was refused for a timestamp that the user did not choose.
    pub(super) fn refuse_our_timestamps(&self) -> bool {
        let mut judged = self.batch.events().zip(&self.findings);
        judged.any(|(event, finding)| match finding {
            _ if event.has_chosen_time => false,
            // A missing key is the only other reason for which a record is singled out.
            Finding::Refused(None) => event.key.is_some(),
            finding => *finding == Finding::Refused(Some(Code::InvalidTimestamp)),
        })
    }

    pub(super) fn into_refusal(self) -> Option<Refusal> {
        let mut refusal = Refusal::new(self.batch.last_seq());
        let judged = || self.batch.events().zip(&self.findings);
        let mut codes = HashMap::new();
        for (event, finding) in judged() {
            // Only these are singled out.
            if let Finding::Refused(Some(code @ (Code::InvalidRecord | Code::InvalidTimestamp))) =
                finding
            {
                codes.insert((event.topic, event.key.is_some()), *code);
            }
        }
        for (event, finding) in judged() {
            if let Finding::Refused(code) = finding {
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
        refusal.pack_fewer = self.cleared > 0 && self.confirmed == 0;
        self.show_a_way_on().then_some(refusal)
    }
}

fn is_size(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}
