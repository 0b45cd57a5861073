//! Stores where newly assigned partitions start, together with the gaps that this leaves.

use std::collections::HashMap;

use oncebox_connect::kafka::ffi::Topic;

use super::{
    continuity::Continuity,
    gaps::announce,
    partition::{Flow, Partition, ReadState},
    start_offset::Start,
};
use crate::{
    error::Error,
    record::PartitionId,
    runtime::Context,
    store::{
        gaps::{self, Cause, Gap},
        handle::STATEMENT_TIMEOUT,
        offsets::assignment::{self, History, StartOffsets},
    },
};

pub(super) type Starts = HashMap<PartitionId, (Topic, Start)>;

/// Stores where a consumer that has no offsets yet is to start.
pub(super) async fn store_first(context: &Context, starts: &Starts) -> Result<(), Error> {
    assignment::insert_first(&context.store, &start_offsets(starts)).await
}

/// Returns the partitions, ready for the buffer.
pub(super) async fn store(context: &Context, starts: &Starts) -> Result<Vec<Partition>, Error> {
    context.crash_guard.remember_starts(starts.keys());
    let (store, offsets) = (&context.store, start_offsets(starts));
    let (mut found, mut vanished, histories) = store
        .pool
        .transaction(STATEMENT_TIMEOUT, async |tx| {
            let (mut found, mut vanished) = (Vec::new(), HashMap::new());
            for (id, reached) in assignment::retire_earlier_topics(store, tx, &offsets).await? {
                found.push((id, without_end(Cause::Recreated, reached)));
            }
            for (id, (topic, start)) in starts {
                // Every topic has this partition, so its owner stands in for those that are gone.
                if id.1 == 0 {
                    let numbers =
                        assignment::vanished_partitions(store, tx, &id.0, topic.partitions);
                    vanished.insert(id.clone(), numbers.await?);
                }
                if !start.skipped.is_empty() {
                    let gap = Gap {
                        cause: Cause::Skipped,
                        first: start.skipped.start,
                        end: Some(start.skipped.end),
                    };
                    gaps::record(store, tx, (&id.0, id.1), topic.id, gap).await?;
                    found.push((id.clone(), gap));
                }
            }
            Ok((
                found,
                vanished,
                assignment::assign(store, tx, &offsets).await?,
            ))
        })
        .await?;
    let mut partitions: Vec<_> = histories
        .iter()
        .map(|h| partition(context, h, starts))
        .collect();
    for partition in &mut partitions {
        partition.stands_in_for = vanished.remove(&partition.id()).unwrap_or_default();
    }
    for stopped in partitions.iter().filter(|p| p.source.flow == Flow::Stopped) {
        found.push((stopped.id(), without_end(Cause::Corrupt, stopped.stored)));
    }
    for ((topic, number), gap) in found {
        announce(context, &topic, number, gap);
    }
    Ok(partitions)
}

fn without_end(cause: Cause, first: i64) -> Gap {
    let end = None;
    Gap { cause, first, end }
}

fn start_offsets(starts: &Starts) -> StartOffsets<'_> {
    let mut offsets = StartOffsets::default();
    for (id, (topic, start)) in starts {
        offsets.push(id, start.offset, topic.id, topic.partitions);
    }
    offsets
}

fn partition(context: &Context, history: &History, starts: &Starts) -> Partition {
    let ((name, number), (topic, start)) = (&history.partition, &starts[&history.partition]);
    let mut continuity = Continuity::new(start.landmarks(topic.id));
    continuity.retention = context.store.config.retention;
    continuity.handled_until = start.handled_until;
    continuity.offsets_reused = history.offsets_reused;
    let flow = match history.stopped {
        true => Flow::Stopped,
        false => Flow::Seeking,
    };
    let mut state = ReadState::new(flow, continuity);
    state.origin = (!start.signs_plainly).then_some(history.first_offset);
    let mut partition = Partition::new(name.as_str().into(), *number, start.offset, state);
    partition.watched_until = history.watched_until;
    partition
}
