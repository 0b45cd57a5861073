//! Looks up where the assigned partitions begin and end: for lag, pruning, and gaps that no record shows.

use std::{collections::HashMap, time::Instant};

use rdkafka::{Offset, consumer::Consumer};

use super::{lookup::offsets_at, member::Client};
use crate::{error::Error, runtime::AssignmentId, telemetry};

/// Where each partition ended at some moment. Once the group's offset is there, the consumer has
/// caught up with that moment, and ids that had expired by then may be pruned.
pub(super) type CatchUpTargets = HashMap<AssignmentId, (i64, Instant)>;

pub(super) fn look_up(client: &Client, targets: &mut CatchUpTargets) -> Result<(), Error> {
    let (session, topic_ids) = (&client.context().session, &client.context().topic_ids);
    let asked_at = Instant::now();
    // Each with an offset that the log is known to have reached.
    let mut owned = Vec::new();
    for (assignment, p) in &session.buffer().partitions {
        let reached = p.source.continuity.log_end.max(p.offsets.committable());
        owned.push((*assignment, p.id(), reached));
    }
    let ids = || owned.iter().map(|(_, id, _)| id);
    let ends = offsets_at(client, ids(), Offset::End)?;
    let beginnings = offsets_at(client, ids(), Offset::Beginning)?;
    // For the member, a log also ends at an open transaction.
    let short = owned
        .iter()
        .filter(|(_, id, reached)| ends.get(id).is_some_and(|end| end < reached));
    let true_ends = offsets_at(topic_ids.client(), short.map(|(_, id, _)| id), Offset::End)?;
    // These answers name their topics only by name.
    topic_ids.check()?;

    let mut buffer = session.buffer();
    targets.retain(|assignment, _| buffer.partitions.contains_key(assignment));
    for (assignment, id, reached) in &owned {
        let (Some(partition), Some(&end)) = (buffer.partitions.get_mut(assignment), ends.get(id))
        else {
            continue;
        };
        let beginning = beginnings.get(id).copied().unwrap_or(0);
        if let Some(&true_end) = true_ends.get(id).filter(|true_end| *true_end < reached) {
            partition.shrunk(beginning, true_end, *reached);
            targets.remove(assignment);
        }
        (partition.log_end, partition.source.continuity.log_end) = (end, end);
        partition.saw_log_start(beginning);
        targets.entry(*assignment).or_insert((end, asked_at));
        telemetry::lag(
            session.context.name(),
            &partition.topic,
            partition.number,
            end - partition.offsets.committable(),
        );
    }
    Ok(())
}
