//! Questions about offsets, for any of the consumer's clients.

use std::{collections::HashMap, time::Duration};

use oncebox_connect::kafka::ffi::leader_epochs;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::KafkaResult,
};

use crate::{error::Error, record::PartitionId, store::offsets::landmarks::Place};

pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// The offsets at the beginning or the end. An end has the epoch of the leader that reports it.
pub(super) fn offsets_at<'a, C: ConsumerContext>(
    client: &BaseConsumer<C>,
    partitions: impl Iterator<Item = &'a PartitionId>,
    at: Offset,
) -> Result<HashMap<PartitionId, Place>, Error> {
    let look_up = || -> KafkaResult<_> {
        let (mut list, mut found) = (TopicPartitionList::new(), HashMap::new());
        for (topic, partition) in partitions {
            list.add_partition_offset(topic, *partition, at)?;
        }
        if list.count() > 0 {
            let list = client.offsets_for_times(list, LOOKUP_TIMEOUT)?;
            for (element, epoch) in list.elements().iter().zip(leader_epochs(&list)) {
                element.error()?;
                if let Offset::Offset(offset) = element.offset() {
                    let id = (element.topic().to_owned(), element.partition());
                    found.insert(id, Place { offset, epoch });
                }
            }
        }
        Ok(found)
    };
    look_up().map_err(|error| unavailable("look up a partition's offsets", &error))
}

pub(super) fn unavailable(doing: &str, error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot {doing}: {error}"))
}
