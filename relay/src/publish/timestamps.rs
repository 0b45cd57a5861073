//! Gives a new timestamp to an event whose own is far from the present, unless the user chose it.
//!
//! Kafka counts retention from a record's timestamp, and refuses one that lies too far ahead.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{clocks::Gaps, memory::Memory, producer::Producer};
use crate::store::Batch;

/// In milliseconds. An event that is nearer to the present needs no look at its topic.
const LEAST_LEEWAY: i64 = 100;
/// Nor does one that is farther.
const MOST_LEEWAY: i64 = 60_000;
/// Where we may not read the topic's settings.
const BLIND_LEEWAY: i64 = 1000;
/// An event may use up this part of each of the topic's [`LIMITS`].
const SHARE: i64 = 20;
const LIMITS: [&str; 3] = [
    "retention.ms",
    "message.timestamp.before.max.ms",
    "message.timestamp.after.max.ms",
];
const REMEMBER_LEEWAY: Duration = Duration::from_secs(10);

/// Returns how the clocks disagree, if there is an earlier one to try.
pub(super) fn restamp(batch: &mut Batch, producer: &Producer, memory: &Memory) -> Option<Gaps> {
    let (now, untried_gaps) = memory.lock().clocks.now(batch.postgres_time());
    let mut matters = vec![false; batch.topics.len()];
    for (topic, time) in batch.unchosen_times() {
        matters[topic] |= (LEAST_LEEWAY..MOST_LEEWAY).contains(&(now - time).abs());
    }
    let topics = batch.topics.iter().zip(matters);
    let topics: Vec<_> =
        (topics.filter_map(|(topic, matters)| matters.then_some(&**topic))).collect();
    let found = leeways(producer, memory, &topics);
    let leeway = |topic: &String| found.get(&**topic).copied().unwrap_or(LEAST_LEEWAY);
    let leeways: Vec<_> = batch.topics.iter().map(leeway).collect();
    batch.restamp(now, &leeways);
    untried_gaps
}

fn leeways<'a>(producer: &Producer, memory: &Memory, topics: &[&'a str]) -> HashMap<&'a str, i64> {
    let mut known = memory.lock();
    (known.leeways).retain(|_, (_, found)| found.elapsed() < REMEMBER_LEEWAY);
    let remembered = |topic: &&'a str| Some((*topic, known.leeways.get(*topic)?.0));
    let mut leeways: HashMap<_, _> = topics.iter().filter_map(remembered).collect();
    drop(known);

    let mut new = topics.to_vec();
    new.retain(|topic| !leeways.contains_key(topic));
    let settings = producer.topic_settings(&new, &LIMITS);
    for topic in new {
        let leeway = settings.get(topic).map_or(BLIND_LEEWAY, |limits| {
            // A retention of -1 has no end.
            let limits = limits.values().filter(|limit| **limit >= 0);
            let least = limits.min().map_or(MOST_LEEWAY, |limit| limit / SHARE);
            least.clamp(LEAST_LEEWAY, MOST_LEEWAY)
        });
        (memory.lock().leeways).insert(topic.to_owned(), (leeway, Instant::now()));
        leeways.insert(topic, leeway);
    }
    leeways
}
