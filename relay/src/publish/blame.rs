//! Decides whether a failure is an event's own, its topic's, or an outage.

use std::collections::HashMap;

use oncebox_driver::headers;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{
    Precedents, Producer,
    marker::TAG,
    precedents::Flaw,
    producer::Failure,
    topics::{FORBIDDEN, Topics},
};
use crate::{
    fault::{Blame, Fault, HeldEvent, HeldTopic, Holds},
    store::{Batch, Event},
};

/// Each costs a lookup, and a bug can give every event a topic of its own. The rest wait their turn.
const MAX_NEW_HELD_TOPICS: usize = 200;
/// More than a record's framing and its id header.
const RECORD_OVERHEAD_BYTES: usize = 100;

/// Finds what can be seen to be unsendable without sending it.
pub(super) fn screen(
    batch: &Batch,
    producer: &Producer,
    topics: &mut Topics,
    precedents: &Precedents,
) -> Result<Holds, Fault> {
    let mut holds = Holds::default();
    let mut highest: HashMap<&str, i32> = HashMap::new();
    for event in batch.events() {
        if let Some(partition) = event.partition {
            highest
                .entry(event.topic)
                .and_modify(|known| *known = partition.max(*known))
                .or_insert(partition);
        }
    }
    let mut counts = HashMap::new();
    for topic in &batch.topics {
        if holds.topics.len() == MAX_NEW_HELD_TOPICS {
            break;
        }
        match topics.partitions(
            producer,
            topic,
            highest.get(topic.as_str()).copied().unwrap_or(0),
        )? {
            Ok(count) => drop(counts.insert(topic.as_str(), count)),
            Err(error) => holds.topics.push(HeldTopic {
                topic: topic.clone(),
                error,
            }),
        }
    }
    let precedent = precedents.judge(producer);
    let max_size = producer
        .message_max_bytes()
        .saturating_sub(RECORD_OVERHEAD_BYTES);
    for event in batch.events() {
        let lacks_partition = event.partition.and_then(|partition| {
            let count = *counts.get(event.topic)?;
            let error = || format!("the event names partition {partition}, and the topic has {count}: add partitions and retry");
            (!(0..count).contains(&partition)).then(error)
        });
        if let Some(error) = lacks_partition
            .or_else(|| (event.size() > max_size).then(|| too_large(&event)))
            .or_else(|| bad_headers(&event))
            .or_else(|| precedent(&event))
        {
            holds.events.push(held(&event, error));
        }
    }
    Ok(holds)
}

fn bad_headers(event: &Event<'_>) -> Option<String> {
    let sound = headers::decode(event.headers)
        .all(|header| header.is_ok_and(|(name, _)| str::from_utf8(name).is_ok()));
    (!sound).then(|| {
        "the event's headers were not written by oncebox: discard it, and stage it with stage()"
            .into()
    })
}

/// Lays the blame for failed sends. `None` means an outage.
pub(super) fn blame(
    batch: &Batch,
    producer: &Producer,
    failures: &[Failure],
    one_by_one: bool,
    precedents: &Precedents,
) -> Option<Blame> {
    let mut holds = Holds::default();
    let mut suspects = Vec::new();
    for &(tag, code) in failures.iter().filter(|(tag, _)| *tag != TAG) {
        let event = batch.event(tag);
        if let Some(error) = topic_error(code) {
            if holds.topics.iter().all(|held| held.topic != event.topic) {
                holds.topics.push(HeldTopic {
                    topic: event.topic.to_owned(),
                    error,
                });
            }
        } else if let Some(rejection) = event_error(&event, code) {
            suspects.push((event, rejection));
        }
    }
    // A rejected record batch reports all its records, so a lone suspect was alone in it.
    if one_by_one || suspects.len() == 1 {
        for (event, (flaw, error)) in suspects.drain(..) {
            if let Some(flaw) = flaw {
                precedents.note(producer, &event, flaw, &error);
            }
            holds.events.push(held(&event, error));
        }
    }
    if !holds.is_empty() {
        return Some(Blame::Known(holds));
    }
    let too_large = suspects
        .iter()
        .any(|(_, (flaw, _))| *flaw == Some(Flaw::TooLarge));
    (!suspects.is_empty()).then_some(Blame::Unknown { too_large })
}

fn topic_error(code: Code) -> Option<String> {
    match code {
        Code::TopicAuthorizationFailed => Some(FORBIDDEN.into()),
        Code::InvalidTopic
        | Code::UnsupportedCompressionType
        | Code::UnsupportedForMessageFormat => Some(format!(
            "the topic refuses the relay's records ({code}): check its settings"
        )),
        _ => None,
    }
}

fn event_error(event: &Event<'_>, code: Code) -> Option<(Option<Flaw>, String)> {
    let (flaw, advice) = match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            (Some(Flaw::TooLarge), too_large(event))
        }
        Code::InvalidRecord if event.key.is_none() => (
            Some(Flaw::NoKey),
            "the broker finds the event invalid: it has no key, which a compacted topic requires"
                .into(),
        ),
        Code::InvalidRecord | Code::PolicyViolation => (
            None,
            "the broker finds the event invalid: check the topic's validation rules".into(),
        ),
        Code::InvalidTimestamp => (
            None,
            "the event's timestamp is too far from the broker's clock: raise the topic's \
             message.timestamp.before.max.ms or message.timestamp.after.max.ms, then retry"
                .into(),
        ),
        _ => return None,
    };
    Some((flaw, advice))
}

fn too_large(event: &Event<'_>) -> String {
    format!(
        "the event is too large at {} bytes: raise the topic's max.message.bytes, and the relay's \
         message.max.bytes if you set it, then retry",
        event.size()
    )
}

fn held(event: &Event<'_>, error: String) -> HeldEvent {
    HeldEvent {
        seq: event.seq,
        id: event.id,
        error,
    }
}
