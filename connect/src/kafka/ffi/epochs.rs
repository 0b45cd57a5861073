//! Leader epochs in a list of partitions. rdkafka has no safe calls for them.

use rdkafka::{TopicPartitionList, bindings as rd};

/// Gives each element its epoch, in order.
pub fn set_leader_epochs(list: &mut TopicPartitionList, epochs: impl Iterator<Item = Option<i32>>) {
    for (index, epoch) in (0..list.count()).zip(epochs) {
        // SAFETY: The list has this element, and nothing else borrows it.
        unsafe {
            let element = (*list.ptr()).elems.add(index);
            rd::rd_kafka_topic_partition_set_leader_epoch(element, epoch.unwrap_or(-1));
        }
    }
}

/// Each element's epoch, in order.
pub fn leader_epochs(list: &TopicPartitionList) -> impl Iterator<Item = Option<i32>> {
    (0..list.count()).map(|index| {
        // SAFETY: The list has this element.
        known(unsafe {
            rd::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index))
        })
    })
}

pub(super) fn known(epoch: i32) -> Option<i32> {
    (epoch >= 0).then_some(epoch)
}
