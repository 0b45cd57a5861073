//! Looks up where the assigned partitions begin and end: for lag, pruning, and gaps that no record shows.

use std::{collections::HashMap, time::Instant};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::KafkaResult,
};

use super::{Client, LOOKUP_TIMEOUT, unavailable};
use crate::{
    Error,
    consumer::{board::Slot, notes::PartitionId},
    telemetry,
};

/// Where each partition ended at some moment. Once the group's offset is there, the consumer has
/// caught up with that moment, and ids that had expired by then may be pruned.
pub(super) type Milestones = HashMap<Slot, (i64, Instant)>;

pub(super) fn look_up(client: &Client, milestones: &mut Milestones) -> Result<(), Error> {
    let (shared, lookout) = (&client.context().shared, &client.context().lookout);
    let asked_at = Instant::now();
    // Each with an offset that the log is known to have reached.
    let mut owned = Vec::new();
    for (slot, p) in &shared.board().partitions {
        let reached = p.continuity.log_end.max(p.offsets.committable());
        owned.push((*slot, (p.topic.to_string(), p.number), reached));
    }
    let ids = || owned.iter().map(|(_, id, _)| id);
    let ends = offsets_at(client, ids(), Offset::End)?;
    let beginnings = offsets_at(client, ids(), Offset::Beginning)?;
    // For the member, a log also ends at an open transaction.
    let short = owned
        .iter()
        .filter(|(_, id, reached)| ends.get(id).is_some_and(|end| end < reached));
    let true_ends = offsets_at(lookout.client(), short.map(|(_, id, _)| id), Offset::End)?;
    // These answers name their topics only by name.
    lookout.check_topics()?;

    let mut board = shared.board();
    milestones.retain(|slot, _| board.partitions.contains_key(slot));
    for (slot, id, reached) in &owned {
        let (Some(partition), Some(&end)) = (board.partitions.get_mut(slot), ends.get(id)) else {
            continue;
        };
        let beginning = beginnings.get(id).copied().unwrap_or(0);
        if let Some(&true_end) = true_ends.get(id).filter(|true_end| *true_end < reached) {
            partition.shrunk(beginning, true_end, *reached);
            milestones.remove(slot);
        }
        partition.continuity.log_end = end;
        partition.saw_log_start(beginning);
        milestones.entry(*slot).or_insert((end, asked_at));
        telemetry::lag(
            &shared.engine.records().name,
            &partition.topic,
            partition.number,
            end - partition.offsets.committable(),
        );
    }
    Ok(())
}

/// The offsets at the beginning or the end.
pub(super) fn offsets_at<'a, C: ConsumerContext>(
    client: &BaseConsumer<C>,
    partitions: impl Iterator<Item = &'a PartitionId>,
    at: Offset,
) -> Result<HashMap<PartitionId, i64>, Error> {
    let look_up = || -> KafkaResult<_> {
        let (mut list, mut found) = (TopicPartitionList::new(), HashMap::new());
        for (topic, partition) in partitions {
            list.add_partition_offset(topic, *partition, at)?;
        }
        if list.count() > 0 {
            for element in client.offsets_for_times(list, LOOKUP_TIMEOUT)?.elements() {
                element.error()?;
                if let Offset::Offset(offset) = element.offset() {
                    found.insert((element.topic().to_owned(), element.partition()), offset);
                }
            }
        }
        Ok(found)
    };
    look_up().map_err(|error| unavailable("look up a partition's offsets", &error))
}
