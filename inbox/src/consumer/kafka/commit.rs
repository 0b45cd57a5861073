//! Records progress: first in Postgres, then in the consumer group.

use std::{
    sync::PoisonError,
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    error::KafkaResult,
};
use tracing::{debug, info};

use super::{
    Client, corrupt,
    ends::{self, Milestones},
    epoch, unavailable,
};
use crate::{
    Error,
    consumer::notes::{Advance, PartitionId},
    telemetry,
};

/// After a crash, about this much work is read again and dropped as duplicates.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
const END_LOOKUP_INTERVAL: Duration = Duration::from_secs(5);

/// Stored with each commit, which tells ours from an operator's reset.
pub(super) fn signature(client: &Client) -> String {
    format!("oncebox {}", client.context().shared.engine.records().name)
}

pub(super) fn keep_committing(client: &Client) {
    let shared = &client.context().shared;
    let mut milestones = Milestones::new();
    let (mut next_lookup, mut was_assigned) = (Instant::now(), false);
    loop {
        thread::park_timeout(COMMIT_INTERVAL);
        if shared.closing.is_cancelled() {
            return;
        }
        client.context().lookout.serve();
        let mut result = commit_progress(client, &mut milestones);
        let (is_due, is_assigned) = (
            Instant::now() >= next_lookup,
            !shared.board().partitions.is_empty(),
        );
        // Newly assigned partitions are looked up at once.
        if (is_due || is_assigned && !was_assigned) && !shared.stopping.is_cancelled() {
            // A topic that is made anew may deliver nothing, and may not even be assigned.
            let checked = client.context().lookout.check_topics();
            if checked.is_ok() && is_assigned {
                result = result
                    .and(ends::look_up(client, &mut milestones))
                    .and(corrupt::follow_orders(client));
            } else if !shared.stopping.is_cancelled() {
                result = result.and(checked);
            }
            (next_lookup, was_assigned) = (Instant::now() + END_LOOKUP_INTERVAL, is_assigned);
        }
        if let Err(error) = result {
            shared.engine.report_outage(&error);
        }
    }
}

fn commit_progress(client: &Client, milestones: &mut Milestones) -> Result<(), Error> {
    let member = client.context();
    let _turn = member
        .committing
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    let (mut slots, mut advances) = (Vec::new(), Vec::new());
    for (slot, partition) in &member.shared.board().partitions {
        let mut advance = Advance::of(partition);
        if milestones
            .get(slot)
            .is_some_and(|(end, _)| partition.committed >= Some(*end))
        {
            advance.caught_up_at = milestones.remove(slot).map(|(_, at)| at);
        }
        if partition.committed != Some(advance.next_offset)
            || advance.caught_up_at.is_some()
            || !advance.gaps.is_empty()
        {
            slots.push(*slot);
            advances.push(advance);
        }
    }
    if advances.is_empty() {
        return Ok(());
    }
    note(client, &advances, false)?;
    let committed = commit(client, &advances);
    let mut board = member.shared.board();
    for (slot, advance) in slots.iter().zip(&advances) {
        if let Some(partition) = board.partitions.get_mut(slot) {
            partition.noted = advance.next_offset;
            partition.continuity.gaps.drain(..advance.gaps.len());
            partition
                .continuity
                .forget_epochs_below(advance.next_offset);
            if committed.is_ok() {
                partition.committed = Some(advance.next_offset);
            }
        }
    }
    committed.map_err(|error| unavailable("commit offsets", &error))
}

/// Takes partitions off the board and records how far they got. If that fails, the next owner
/// only reads more duplicates.
pub(super) fn hand_over(client: &Client, partitions: &[PartitionId]) {
    let member = client.context();
    let consumer = &member.shared.engine.records().name;
    let revoke = |(topic, number): &PartitionId| member.shared.board().revoke(topic, *number);
    let advances: Vec<_> = partitions
        .iter()
        .filter_map(revoke)
        .map(|partition| Advance::of(&partition))
        .collect();
    if advances.is_empty() {
        return;
    }
    let _turn = member
        .committing
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    // Kafka would take an earlier topic's offsets for those of the one that has its name now.
    let is_outdated = || client.assignment_lost() || member.lookout.saw_new_topic();
    let recorded = note(client, &advances, true).and_then(|()| match is_outdated() {
        true => Ok(()),
        false => commit(client, &advances).map_err(|error| unavailable("commit offsets", &error)),
    });
    if let Err(error) = recorded {
        debug!(%consumer, %error, "the last offsets were not committed");
    }
    for Advance {
        topic,
        partition,
        next_offset,
        ..
    } in &advances
    {
        telemetry::lag(consumer, topic, *partition, 0);
        info!(%consumer, %topic, partition, offset = next_offset, "partition released");
    }
}

fn note(client: &Client, advances: &[Advance], leaving: bool) -> Result<(), Error> {
    let advances = advances.to_vec();
    client
        .context()
        .wait_for(async move |shared| shared.engine.note(&advances, leaving).await)
}

fn commit(client: &Client, advances: &[Advance]) -> KafkaResult<()> {
    let (mut list, signature) = (TopicPartitionList::new(), signature(client));
    for advance in advances {
        let mut element = list.add_partition(&advance.topic, advance.partition);
        element.set_offset(Offset::Offset(advance.next_offset))?;
        element.set_metadata(&signature);
    }
    epoch::set_all(&mut list, advances.iter().map(|advance| advance.epoch));
    client.commit(&list, CommitMode::Sync)
}
