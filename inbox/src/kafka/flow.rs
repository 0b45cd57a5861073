//! Moves, pauses and resumes the client's partitions. Only the reading thread may.

use oncebox_connect::kafka::ffi::{FetchQueue, set_leader_epochs};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer};

use super::{lookup::LOOKUP_TIMEOUT, member::Client, partition::Flow};
use crate::runtime::AssignmentId;

/// A paused partition is read again once its pressure falls to this.
const RESUME_PRESSURE: f64 = 0.5;

/// Has the partitions that wait for it read from their next offset. Resuming alone would not do:
/// librdkafka loses its position at a corrupt batch, and a pause discards the error that says so.
/// A seek that fails is tried again, as when librdkafka has not begun its assignment yet.
pub(super) fn start_seeking(client: &Client, fetched: &FetchQueue<'_>) {
    let session = &client.context().session;
    let (mut list, mut epochs) = (TopicPartitionList::new(), Vec::new());
    let buffer = session.buffer();
    for (assignment, partition) in &buffer.partitions {
        let offset = partition.offsets.next();
        let has_room =
            || buffer.pressure(*assignment, session.context.config.buffer) <= RESUME_PRESSURE;
        if partition.source.flow == Flow::Seeking
            || partition.source.flow == Flow::Full && has_room()
        {
            let mut element = list.add_partition(&partition.topic, partition.number);
            // This refuses only a negative offset.
            let _ = element.set_offset(Offset::Offset(offset));
            epochs.push(partition.source.continuity.epoch_below(offset));
        }
    }
    drop(buffer);
    if list.count() == 0 {
        return;
    }
    // Only a seek, not an assignment, has the broker check the epoch for a truncation.
    set_leader_epochs(&mut list, epochs.into_iter());
    let Ok(sought) = client.seek_partitions(list, LOOKUP_TIMEOUT) else {
        return;
    };
    let (mut ready, mut offsets) = (TopicPartitionList::new(), Vec::new());
    for element in sought.elements().iter().filter(|e| e.error().is_ok()) {
        fetched.take_over(element.topic(), element.partition());
        ready.add_partition(element.topic(), element.partition());
        offsets.push(element.offset());
    }
    if ready.count() == 0 || client.resume(&ready).is_err() {
        return;
    }
    let mut buffer = session.buffer();
    for (element, offset) in ready.elements().iter().zip(offsets) {
        if let Some((_, partition)) = buffer.find(element.topic(), element.partition())
            && offset == Offset::Offset(partition.offsets.next())
        {
            partition.source.flow = Flow::Reading;
        }
    }
}

pub(super) fn pause(client: &Client, topic: &str, partition: i32) -> bool {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, partition);
    client.pause(&list).is_ok()
}

/// The partitions in which no record will come below an offset that the buffer has not reached.
pub(super) fn positions_ahead(
    client: &Client,
    fetched: &FetchQueue<'_>,
) -> Vec<(AssignmentId, i64)> {
    let Ok(positions) = client.position() else {
        return Vec::new();
    };
    let mut buffer = client.context().session.buffer();
    let mut ahead = Vec::new();
    for element in positions.elements() {
        let (topic, number) = (element.topic(), element.partition());
        if let Some((assignment, partition)) = buffer.find(topic, number)
            && partition.source.flow.is_in_step()
        {
            partition.saw_log_start(fetched.log_start(topic, number));
            // Every record below the position is in the buffer, since only this thread polls.
            let mut position = element.offset().to_raw().unwrap_or(-1);
            // Until the queue is empty, it may hold records that Kafka has deleted since.
            if fetched.is_empty() {
                position = position.max(partition.source.continuity.log_start);
            }
            if position > partition.offsets.next() {
                ahead.push((assignment, position));
            }
        }
    }
    ahead
}
