//! Turns events into records, and sends them in an order that is safe.

use std::collections::HashSet;

use oncebox_core::headers;
use rdkafka::{
    error::RDKafkaErrorCode as Code,
    message::{Header, OwnedHeaders},
};
use uuid::Uuid;

use super::{
    delivery_reports::Failure,
    producer::{Producer, Record},
};
use crate::{
    fault::{Fault, step},
    store::{Batch, Event},
};

/// Sends the events, waits for Kafka's answers, and returns all that it did not confirm. After the
/// first failure, no more are sent.
pub(super) fn send_and_await(
    producer: &Producer,
    batch: &Batch,
    in_transaction: bool,
) -> Result<Vec<Failure>, Fault> {
    let waves = match in_transaction {
        true => [(0..batch.len()).collect(), Vec::new()],
        false => two_waves(batch),
    };
    let mut failures = Vec::new();
    for wave in waves.iter().filter(|wave| !wave.is_empty()) {
        let mut unsent = wave.iter();
        if failures.is_empty() {
            let _ = unsent.all(|&index| producer.send(record(index, &batch.event(index))));
            step("sent");
            failures = producer.flush()?;
            if failures.is_empty() {
                step("acknowledged");
            }
        }
        failures.extend(unsent.map(|&index| Failure::unsent(index, Code::PurgeQueue)));
    }
    Ok(failures)
}

/// Without a transaction, each key's first event goes ahead of the rest.
///
/// A broker refuses records that follow a refused one only if it already knows the producer on that
/// partition. The first wave sees to that, and has no two events that could swap.
fn two_waves(batch: &Batch) -> [Vec<usize>; 2] {
    let (mut by_key, mut named) = (HashSet::new(), HashSet::new());
    let mut named_partitions = HashSet::new();
    let (first, rest) = (0..batch.len()).partition(|&index| {
        let event = batch.event(index);
        let key = (event.topic, event.key);
        // A named partition may be the very one that the key leads to.
        match event.partition {
            _ if event.key.is_none() => true,
            None => by_key.insert(key) && !named.contains(&key),
            Some(partition) => {
                named.insert(key);
                named_partitions.insert((key, partition)) && !by_key.contains(&key)
            }
        }
    });
    [first, rest]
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
