//! Looks up where the assigned partitions begin and end: for lag, pruning, and gaps that no record shows.

use std::{collections::HashMap, time::Instant};

use oncebox_connect::kafka::ffi::{self, End};
use rdkafka::{Offset, consumer::Consumer};

use super::{
    lookup::{LOOKUP_TIMEOUT, offsets_at, unavailable},
    member::Client,
};
use crate::{error::Error, runtime::AssignmentId, store::offsets::landmarks::Place, telemetry};

/// Where each partition ended at some moment. Once the group's offset is there, the consumer has
/// caught up with that moment, and ids that had expired by then may be pruned.
pub(super) type CatchUpTargets = HashMap<AssignmentId, (i64, Instant)>;

pub(super) fn look_up(client: &Client, targets: &mut CatchUpTargets) -> Result<(), Error> {
    let (session, topic_ids) = (&client.context().session, &client.context().topic_ids);
    let asked_at = Instant::now();
    let mut owned = Vec::new();
    for (assignment, p) in &session.buffer().partitions {
        owned.push((*assignment, p.id(), p.extent()));
    }
    // A partition without a leader must not hide the others.
    let ids: Vec<_> = owned.iter().map(|(_, id, _)| (&*id.0, id.1)).collect();
    let answers = ffi::ends(client.client(), &ids, true, LOOKUP_TIMEOUT);
    let (mut ends, mut outcome) = (HashMap::new(), Ok(()));
    for ((_, id, _), answer) in owned.iter().zip(answers) {
        if let Some(End {
            offset,
            leader_epoch: epoch,
        }) = answer
        {
            ends.insert(id, Place { offset, epoch });
        } else {
            let doing = format!("look up the end of partition {} of {}", id.1, id.0);
            outcome = Err(unavailable(&doing, "no leader answers"));
        }
    }
    let beginnings = offsets_at(client, ends.keys().copied(), Offset::Beginning)?;
    // For the member, a log also ends at an open transaction.
    let short = owned
        .iter()
        .filter(|(_, id, before)| ends.get(id).is_some_and(|end| end.offset < before.reached));
    let true_ends = offsets_at(topic_ids.client(), short.map(|(_, id, _)| id), Offset::End)?;
    // These answers name their topics only by name.
    topic_ids.check()?;

    let mut buffer = session.buffer();
    targets.retain(|assignment, _| buffer.partitions.contains_key(assignment));
    for (assignment, id, before) in &owned {
        let (Some(partition), Some(&end)) = (buffer.partitions.get_mut(assignment), ends.get(id))
        else {
            continue;
        };
        if partition.source.continuity.truncations != before.truncations {
            targets.remove(assignment);
            continue;
        }
        let beginning = beginnings.get(id).map_or(0, |place| place.offset);
        if let Some(&true_end) = true_ends.get(id).filter(|end| end.offset < before.reached) {
            partition.shrunk(beginning, true_end, before);
            targets.remove(assignment);
        }
        partition.saw_log_end(end);
        partition.source.continuity.saw_log_start(beginning);
        targets.entry(*assignment).or_insert((end.offset, asked_at));
        telemetry::lag(
            session.context.name(),
            &partition.topic,
            partition.number,
            end.offset - partition.offsets.committable(),
        );
    }
    outcome
}
