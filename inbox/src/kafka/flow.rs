//! Moves, pauses and resumes the client's partitions. Only the reading thread may.

use std::time::Instant;

use oncebox_connect::kafka::ffi::{FetchQueue, leader_epochs, set_leader_epochs};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer};

use super::{lookup::LOOKUP_TIMEOUT, member::Client, partition::Flow};
use crate::{
    record::Record,
    runtime::{AssignmentId, Load},
    store::offsets::landmarks::Place,
};

/// A paused partition is read again once its pressure falls to this.
const RESUME_PRESSURE: f64 = 0.5;

/// Has the partitions that wait for it read from their next offset. Resuming alone would not do:
/// librdkafka loses its position at a corrupt batch, and a pause discards the error that says so.
/// A seek that fails is tried again, as when librdkafka has not begun its assignment yet.
pub(super) fn start_seeking(client: &Client, fetched: &FetchQueue<'_>) {
    let session = &client.context().session;
    let (mut list, mut epochs) = (TopicPartitionList::new(), Vec::new());
    let mut buffer = session.buffer();
    buffer.end_refusals(session.context.config.buffer, Instant::now());
    let has_room = |id| buffer.pressure(id, session.context.config.buffer) <= RESUME_PRESSURE;
    let relieved: Vec<_> = (buffer.partitions.iter())
        .filter(|(id, partition)| partition.source.flow == Flow::Full && has_room(**id))
        .map(|(id, _)| *id)
        .collect();
    for (assignment, partition) in &mut buffer.partitions {
        if relieved.contains(assignment) {
            partition.seek_again();
        }
        if partition.source.flow == Flow::Seeking && partition.refused.is_none() {
            let target = partition.seek_target();
            let mut element = list.add_partition(&partition.topic, partition.number);
            // This refuses only a negative offset.
            let _ = element.set_offset(Offset::Offset(target.offset));
            epochs.push(target.epoch);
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
            && offset == Offset::Offset(partition.seek_target().offset)
        {
            partition.sought();
        }
    }
}

/// Returns whether a record must be dropped for lack of room. It is then read again once there is some.
pub(super) fn refuse(client: &Client, record: &Record) -> bool {
    let session = &client.context().session;
    let (mut buffer, limit) = (session.buffer(), session.context.config.buffer);
    let (topic, number, bytes) = (&record.topic, record.partition, Load::of(record).bytes);
    // An earlier record is only compared with what was read before.
    let next = buffer.find(topic, number).filter(|(_, partition)| {
        partition.source.flow == Flow::Reading && record.offset >= partition.offsets.next()
    });
    let Some((assignment, _)) = next else {
        return false;
    };
    if buffer.takes(assignment, bytes, limit) {
        return false;
    }
    buffer.partitions.entry(assignment).and_modify(|partition| {
        partition.seek_again();
        partition.refused = Some((Instant::now(), bytes));
    });
    drop(buffer);
    // If this fails, the records that follow are dropped too.
    pause(client, topic, number);
    true
}

pub(super) fn pause(client: &Client, topic: &str, partition: i32) -> bool {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, partition);
    client.pause(&list).is_ok()
}

/// The partitions in which the client has got further than the buffer, and how far.
pub(super) fn positions_ahead(
    client: &Client,
    fetched: &FetchQueue<'_>,
) -> Vec<(AssignmentId, Place)> {
    let Ok(positions) = client.position() else {
        return Vec::new();
    };
    let mut buffer = client.context().session.buffer();
    let mut ahead = Vec::new();
    for (element, epoch) in positions.elements().iter().zip(leader_epochs(&positions)) {
        let (topic, number) = (element.topic(), element.partition());
        if let Some((assignment, partition)) = buffer.find(topic, number)
            && partition.source.flow.is_in_step()
        {
            let continuity = &mut partition.source.continuity;
            continuity.saw_log_start(fetched.log_start(topic, number));
            // All that the client has delivered is in the buffer, since only this thread polls.
            let mut offset = element.offset().to_raw().unwrap_or(-1);
            // Only a seek clears the position. This one was the client's own, and dropped its queue.
            if offset < 0 && !continuity.just_sought {
                partition.seek_again();
                continue;
            }
            // Until the queue is empty, it may hold records that Kafka has deleted since.
            if fetched.is_empty() {
                offset = offset.max(continuity.log_start);
            }
            if offset > partition.offsets.next() {
                ahead.push((assignment, Place { offset, epoch }));
            }
        }
    }
    ahead
}
