//! Records progress: first in Postgres, then in the consumer group.

use std::{
    thread,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::ffi::set_leader_epochs;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
};
use tracing::{debug, info};

use super::{
    corrupt,
    ends::{self, CatchUpTargets},
    gaps::announce,
    lookup::unavailable,
    member::Client,
    partition::Partition,
    signature::Signature,
};
use crate::{
    error::Error,
    record::PartitionId,
    runtime::{Context, Trouble},
    store::{
        handle::STATEMENT_TIMEOUT,
        offsets::progress::{self, Checkpoint},
    },
    telemetry,
};

/// After a crash, about this much work is read again and dropped as duplicates.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
const END_LOOKUP_INTERVAL: Duration = Duration::from_secs(5);
/// That a partition has caught up is all the news of an idle one, and only pruning waits for it. So
/// idle partitions take turns to store it: a few after each lookup, and all within this many lookups.
const LOOKUPS_IN_A_ROUND: usize = 120;
const LEAST_IN_A_TURN: usize = 8;

pub(super) fn keep_committing(client: &Client) {
    let session = &client.context().session;
    let mut targets = CatchUpTargets::new();
    let (mut next_lookup, mut was_assigned) = (Instant::now(), false);
    let mut idle_turns = 0;
    loop {
        thread::park_timeout(COMMIT_INTERVAL);
        if session.closing.is_cancelled() {
            return;
        }
        client.context().topic_ids.serve();
        let mut result = commit_progress(client, &mut targets, &mut idle_turns);
        let (is_due, is_assigned) = (
            Instant::now() >= next_lookup,
            !session.buffer().partitions.is_empty(),
        );
        // Newly assigned partitions are looked up at once.
        if (is_due || is_assigned && !was_assigned) && !session.stopping.is_cancelled() {
            // A topic that is made anew may deliver nothing, and may not even be assigned.
            let checked = client.context().topic_ids.check();
            if checked.is_ok() && is_assigned {
                result = result
                    .and(ends::look_up(client, &mut targets))
                    .and(corrupt::stop_silent(client))
                    .and(corrupt::resume_stopped(client));
            } else if !session.stopping.is_cancelled() {
                result = result.and(checked);
            }
            idle_turns = (targets.len().div_ceil(LOOKUPS_IN_A_ROUND)).max(LEAST_IN_A_TURN);
            (next_lookup, was_assigned) = (Instant::now() + END_LOOKUP_INTERVAL, is_assigned);
        }
        if let Err(error) = result {
            session.context.outages.report(&error);
        }
    }
}

fn commit_progress(
    client: &Client,
    targets: &mut CatchUpTargets,
    idle_turns: &mut usize,
) -> Result<(), Error> {
    let member = client.context();
    let _turn = member.committing.lock();
    let (mut due, mut idle) = (Vec::new(), Vec::new());
    for (assignment, partition) in &member.session.buffer().partitions {
        let (mut checkpoint, committed) = (
            checkpoint_of(partition),
            partition.source.committed.as_ref(),
        );
        checkpoint.caught_up_at = (targets.get(assignment))
            .filter(|(end, _)| committed.is_some_and(|c| c.next.offset >= *end))
            .map(|(_, at)| *at);
        if committed != Some(&checkpoint.landmarks) || !checkpoint.gaps.is_empty() {
            due.push((*assignment, checkpoint));
        } else if checkpoint.caught_up_at.is_some() && *idle_turns > 0 {
            idle.push((*assignment, checkpoint));
        }
    }
    idle.sort_by_key(|(_, checkpoint)| checkpoint.caught_up_at);
    idle.truncate(*idle_turns);
    *idle_turns -= idle.len();
    let (assignments, checkpoints): (Vec<_>, Vec<_>) = due.into_iter().chain(idle).unzip();
    if checkpoints.is_empty() {
        return Ok(());
    }
    store(client, &checkpoints, false)?;
    let committed = commit(client, &checkpoints);
    let mut buffer = member.session.buffer();
    for (assignment, checkpoint) in assignments.iter().zip(&checkpoints) {
        if checkpoint.caught_up_at.is_some() {
            targets.remove(assignment);
        }
        if let Some(partition) = buffer.partitions.get_mut(assignment) {
            partition.stored = checkpoint.offset();
            let continuity = &mut partition.source.continuity;
            continuity.gaps.drain(..checkpoint.gaps.len());
            continuity.forget_below(checkpoint.offset());
            if committed.is_ok() {
                partition.source.committed = Some(checkpoint.landmarks.clone());
            }
        }
    }
    committed?;
    member.session.context.activity.clear(Trouble::Refusal);
    Ok(())
}

/// Takes partitions out of the buffer and records how far they got. If that fails, the next owner
/// only reads more duplicates.
pub(super) fn hand_over(client: &Client, partitions: &[PartitionId]) {
    let member = client.context();
    let consumer = member.session.context.name();
    let revoke = |(topic, number): &PartitionId| member.session.buffer().revoke(topic, *number);
    let checkpoints: Vec<_> = partitions
        .iter()
        .filter_map(revoke)
        .map(|partition| checkpoint_of(&partition))
        .collect();
    if checkpoints.is_empty() {
        return;
    }
    let _turn = member.committing.lock();
    // Kafka would take an earlier topic's offsets for those of the one that has its name now.
    let is_outdated = || client.assignment_lost() || member.topic_ids.saw_new_topic();
    let recorded = store(client, &checkpoints, true).and_then(|()| match is_outdated() {
        true => Ok(()),
        false => commit(client, &checkpoints),
    });
    if let Err(error) = recorded {
        debug!(%consumer, %error, "the last offsets were not committed");
    }
    for checkpoint in &checkpoints {
        let (topic, partition, offset) =
            (&checkpoint.topic, checkpoint.partition, checkpoint.offset());
        telemetry::lag(consumer, topic, partition, 0);
        info!(%consumer, %topic, partition, offset, "partition released");
    }
}

fn checkpoint_of(partition: &Partition) -> Checkpoint {
    Checkpoint {
        topic: partition.topic.clone(),
        partition: partition.number,
        stored_before: partition.stored,
        landmarks: partition.landmarks(),
        caught_up_at: None,
        origin: partition.source.origin,
        gaps: partition.source.continuity.gaps.clone(),
    }
}

fn store(client: &Client, checkpoints: &[Checkpoint], leaving: bool) -> Result<(), Error> {
    let checkpoints = checkpoints.to_vec();
    client
        .context()
        .wait_for(async move |context| store_all(&context, &checkpoints, leaving).await)
}

/// Stores all of `checkpoints` or none. `leaving` marks an orderly hand-over.
async fn store_all(
    context: &Context,
    checkpoints: &[Checkpoint],
    leaving: bool,
) -> Result<(), Error> {
    let (store, history_changed) = (&context.store, &context.outages.history_changed);
    if history_changed.is_cancelled() {
        let problem = "this session's progress may have been lost";
        return Err(Error::unavailable(problem));
    }
    let advance = store.pool.transaction(STATEMENT_TIMEOUT, async |tx| {
        if !progress::advance(store, tx, checkpoints, leaving).await? {
            history_changed.cancel();
            let problem =
                "the offsets stored in Postgres went backwards, or are about another topic";
            return Err(Error::unavailable(problem));
        }
        Ok(())
    });
    advance.await?;
    for checkpoint in checkpoints {
        for gap in &checkpoint.gaps {
            announce(context, &checkpoint.topic, checkpoint.partition, *gap);
        }
        if leaving {
            let partition = (checkpoint.topic.to_string(), checkpoint.partition);
            context.crash_guard.forget_starts(&partition);
        }
    }
    Ok(())
}

fn commit(client: &Client, checkpoints: &[Checkpoint]) -> Result<(), Error> {
    let (mut list, signature) = (TopicPartitionList::new(), Signature::of(client.context())?);
    let failed = |error| unavailable("commit offsets", error);
    for checkpoint in checkpoints {
        let mut element = list.add_partition(&checkpoint.topic, checkpoint.partition);
        let offset = Offset::Offset(checkpoint.offset());
        element.set_offset(offset).map_err(failed)?;
        element.set_metadata(signature.write(checkpoint.origin));
    }
    set_leader_epochs(
        &mut list,
        checkpoints.iter().map(|c| c.landmarks.next.epoch),
    );
    client.commit(&list, CommitMode::Sync).map_err(failed)
}
