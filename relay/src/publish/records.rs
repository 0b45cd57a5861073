//! Turns a batch's events into records: it checks them, settles their timestamps and adds their headers.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use oncebox_core::headers;
use rdkafka::message::{Header, OwnedHeaders};
use uuid::Uuid;

use super::{
    advice,
    clocks::Gaps,
    memory::Memory,
    producer::{Producer, Record},
    producer_settings::message_max_bytes,
    topics::Topics,
};
use crate::{
    fault::Fault,
    refusal::Refusal,
    store::{Batch, Event},
};

/// More than a record's framing and the headers that the relay adds.
const RECORD_OVERHEAD_BYTES: usize = 130;

/// The leeway is how far an event's time may be from the present, in milliseconds, and still be its
/// timestamp. An event that is nearer than this keeps its time, whatever its topic's settings.
const LEAST_LEEWAY: i64 = 100;
/// An event that is farther than this gets a new timestamp, whatever its topic's settings.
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

/// Refuses what can be seen to be unsendable without sending it.
pub(super) fn check_batch(
    batch: &Batch,
    producer: &Producer,
    topics: &mut Topics,
) -> Result<(), Fault> {
    producer.cluster.cancellation().check()?;
    let lacks_partition = |topics: &Topics, event: &Event<'_>| {
        let (partition, count) = (event.partition?, topics.partitions(event.topic)?);
        (!(0..count).contains(&partition)).then_some((partition, count))
    };
    // The cluster is asked only about a topic that is new to us, or seems to lack a partition.
    let new = (batch.topics.iter()).filter(|topic| topics.partitions(topic).is_none());
    let small = (batch.events()).filter(|event| lacks_partition(topics, event).is_some());
    let doubtful = BTreeSet::from_iter(new.map(String::as_str).chain(small.map(|e| e.topic)));

    let mut refusal = Refusal::new(batch.last_seq());
    refusal.holds.topics = topics.unusable(producer, &Vec::from_iter(doubtful))?;

    let max_size = message_max_bytes(&producer.config).saturating_sub(RECORD_OVERHEAD_BYTES);
    for event in batch.events() {
        let error = if let Some((partition, count)) = lacks_partition(topics, &event) {
            format!(
                "the event names partition {partition}, and the topic has {count}: add partitions and retry"
            )
        } else if event.size() > max_size {
            advice::too_large(&event)
        } else if !has_sound_headers(&event) {
            "the event's headers were not written by oncebox: discard it, and stage it with stage()"
                .into()
        } else {
            continue;
        };
        refusal.hold_event(event.seq, event.id, event.topic, error);
    }
    match refusal.holds.is_empty() {
        true => Ok(()),
        false => Err(Fault::Refused(refusal)),
    }
}

fn has_sound_headers(event: &Event<'_>) -> bool {
    headers::decode(event.headers)
        .all(|header| header.is_ok_and(|(name, _)| str::from_utf8(name).is_ok()))
}

/// Gives a new timestamp to an event whose own is far from the present, unless the user chose it.
/// Kafka counts retention from a record's timestamp, and refuses one that lies too far ahead.
///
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

pub(super) fn record<'a>(index: usize, event: &Event<'a>) -> Record<'a> {
    let mut record = Record::with_opaque_to(event.topic, index)
        .timestamp(event.timestamp)
        .headers(wire_headers(event));
    (record.partition, record.key, record.payload) = (event.partition, event.key, event.payload);
    record
}

/// The id first, unless the event is a copy that brings its own, then the event's headers, then
/// its own time if the record has another.
fn wire_headers(event: &Event<'_>) -> OwnedHeaders {
    let original = event.original_time.map(|time| time.to_string());
    let stored = headers::decode(event.headers).flatten();
    let mut wire = OwnedHeaders::new_with_capacity(1);
    if !stored
        .clone()
        .any(|(name, _)| name == headers::ID.as_bytes())
    {
        let mut text = Uuid::encode_buffer();
        let id: &str = event.id.as_hyphenated().encode_lower(&mut text);
        wire = wire.insert(Header {
            key: headers::ID,
            value: Some(id),
        });
    }
    // `check_batch` has made sure that the names are UTF-8.
    let time_header = headers::ORIGINAL_TIME.as_bytes();
    let stored = stored.filter(|(name, _)| *name != time_header);
    let original = original
        .as_ref()
        .map(|time| (time_header, Some(time.as_bytes())));
    stored.chain(original).fold(wire, |wire, (name, value)| {
        wire.insert(Header {
            key: &String::from_utf8_lossy(name),
            value,
        })
    })
}
