//! Finds what can be seen to be unsendable without sending it.

use std::collections::BTreeSet;

use oncebox_core::headers;

use super::{advice, producer::Producer, producer_settings::message_max_bytes, topics::Topics};
use crate::{
    fault::Fault,
    refusal::Refusal,
    store::{Batch, Event},
};

/// More than a record's framing and the headers that the relay adds.
const RECORD_OVERHEAD_BYTES: usize = 130;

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
