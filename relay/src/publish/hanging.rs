//! Finds out what became of ended transactions, and aborts those that hang.
//!
//! The producer must have taken over, since only then has the coordinator finished with them.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{Lookup, MarkerTopic, ffi::End};

use super::{
    delivery_reports::NO_EVENT,
    marker,
    memory::Memory,
    producer::{Producer, Record},
    topics::look_up_all,
    transaction::is_decided,
};
use crate::{
    doubt::{Doubt, Start},
    fault::Fault,
};

/// Each try ends a term.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// A partition's number and its leader's epoch.
pub(crate) type Suspect = (i32, Option<i32>);

/// What follows from a [`Doubt`].
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    /// Readers have the records.
    Published,
    /// The records are not there, or are aborted, so their events can be sent again.
    Void,
    /// The commit never reached the records. Nothing but a commit of other events would, and that
    /// could fail, so they are to be aborted.
    Hangs,
    /// Something of ours may hang on these partitions.
    Abort(Vec<Suspect>),
    /// Why nobody can tell yet.
    Unknown(String),
}

/// A partition's ends for readers with and without `read_committed`.
type Ends = Option<(End, End)>;

/// Gives a verdict on each doubt.
pub(super) fn judge(
    producer: &Producer,
    memory: &Memory,
    doubts: &[Doubt],
) -> Result<Vec<Verdict>, Fault> {
    let topics = Vec::from_iter(BTreeSet::from_iter(doubts.iter().map(Doubt::topic)));
    let lookups: HashMap<_, _> = (topics.iter().copied())
        .zip(look_up_all(producer, &topics)?)
        .collect();
    let count = |topic: &str| lookups[topic].partitions().unwrap_or(0);
    let places: Vec<_> = (topics.iter())
        .flat_map(|&topic| (0..count(topic)).map(move |partition| (topic, partition)))
        .collect();
    // In this order, so that a stable end that has reached the other shows that nothing older is open.
    let last = producer.last_ends(&places)?;
    let (places, last): (Vec<_>, Vec<_>) = (places.into_iter().zip(last))
        .filter_map(|(place, end)| Some((place, end?)))
        .collect();
    let stable = producer.stable_ends(&places)?.into_iter().zip(last);
    let ends = stable.map(|(stable, last)| Some((stable?, last)));
    let ends: HashMap<_, Ends> = places.into_iter().zip(ends).collect();
    let ends = |place: (&str, i32)| ends.get(&place).copied().flatten();

    let mut known = memory.lock();
    let failed = &mut known.failed_aborts;
    failed.retain(|_, (at, _)| at.elapsed() < REST_AFTER_FAILURE);
    let committed = doubts.iter().filter_map(|doubt| match doubt {
        Doubt::Committed(start) => Some(start.place()),
        Doubt::Aborted(_) => None,
    });
    // An abort there would make a dropped commit look decided.
    let untouchable = BTreeSet::from_iter(committed);
    let verdict = |doubt: &Doubt| match doubt {
        Doubt::Committed(start) => {
            let verdict = judge_commit(start, lookups[&*start.topic], ends(start.place()));
            // With an old epoch on record, a stranger's transaction would put every later batch in doubt.
            let has_new_leader = (ends(start.place())).is_some_and(|(stable, _)| {
                known.clean_at(start.place()) != Some(stable.leader_epoch)
            });
            if verdict == Verdict::Hangs || verdict == Verdict::Published && has_new_leader {
                known.clean.remove(&(start.topic.clone(), start.partition));
            }
            verdict
        }
        Doubt::Aborted(topic) => {
            let (mut suspects, mut problem) = (Vec::new(), None);
            for place @ (_, partition) in (0..count(topic)).map(|number| (&**topic, number)) {
                match ends(place) {
                    None => problem = Some(silent(partition)),
                    Some((stable, last)) if stable.offset >= last.offset => {
                        known.note_clean(place, stable.leader_epoch)
                    }
                    Some((stable, _)) if known.clean_at(place) == Some(stable.leader_epoch) => {}
                    Some(_) if untouchable.contains(&place) => problem = Some(hidden(partition)),
                    Some((stable, _)) => suspects.push((partition, stable.leader_epoch)),
                }
            }
            match known.failed_aborts.get(topic) {
                _ if suspects.is_empty() => problem.map_or(Verdict::Void, Verdict::Unknown),
                Some((_, error)) => Verdict::Unknown(error.clone()),
                None => Verdict::Abort(suspects),
            }
        }
    };
    Ok(doubts.iter().map(verdict).collect())
}

fn judge_commit(start: &Start, lookup: Lookup, ends: Ends) -> Verdict {
    match (lookup.partitions(), ends) {
        (Err(advice), _) if lookup == Lookup::Forbidden => Verdict::Unknown(advice.to_owned()),
        (count, _) if start.partition >= count.unwrap_or(0) => Verdict::Void,
        (_, None) => Verdict::Unknown(silent(start.partition)),
        // The log was cut, or the topic made anew.
        (_, Some((_, last))) if last.offset <= start.offset => Verdict::Void,
        (_, Some((stable, _))) if is_decided(start, stable, true) => Verdict::Published,
        (_, Some((stable, _))) if stable.offset == start.offset => Verdict::Hangs,
        _ => Verdict::Unknown(hidden(start.partition)),
    }
}

fn silent(partition: i32) -> String {
    format!(
        "partition {partition} of the topic has no leader that answers, and may not know how the relay's \
         last transaction ended: bring back its brokers"
    )
}

fn hidden(partition: i32) -> String {
    format!(
        "another producer's open transaction hides whether partition {partition} has learnt of the relay's \
         last commit: if this lasts, look for it with kafka-transactions.sh find-hanging"
    )
}

/// Aborts whatever of ours hangs on these partitions, with a transaction that has them and writes
/// nothing to them. `producer` must have [`Packing::Pairs`](super::Packing::Pairs).
pub(crate) fn abort_on(
    producer: &Producer,
    memory: &Memory,
    marker_topic: &MarkerTopic,
    topic: &str,
    suspects: &[Suspect],
) {
    let abort = || {
        // Otherwise the records would wait for the topic's partitions, and be overtaken.
        producer.cluster.look_up(topic)?;
        producer.begin()?;
        // A queued record adds its partition to the transaction, and then waits for a second one.
        for &(partition, _) in suspects {
            producer.send(Record::with_opaque_to(topic, NO_EVENT).partition(partition));
        }
        // These two leave once their partition is added, which is no earlier than the others.
        for _ in 0..2 {
            producer.send(marker::opening(marker_topic));
        }
        let added = producer.await_all_but(suspects.len());
        added.and(producer.abort_fully())
    };
    let (aborted, mut known): (Result<(), Fault>, _) = (abort(), memory.lock());
    match aborted {
        // If a partition has lost its leader again, these epochs are over.
        Ok(()) => (suspects.iter())
            .for_each(|&(partition, epoch)| known.note_clean((topic, partition), epoch)),
        Err(fault) => {
            let error = format!(
                "the relay's last transaction may hang there, and it cannot be aborted: {fault}"
            );
            known
                .failed_aborts
                .insert(topic.to_owned(), (Instant::now(), error));
        }
    }
}
