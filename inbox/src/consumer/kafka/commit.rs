//! Records progress: first in Postgres, then in the consumer group.

use std::{
    collections::HashMap,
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

use super::{Client, start, unavailable};
use crate::{
    Error,
    consumer::{
        board::Slot,
        notes::{Advance, PartitionId},
    },
    telemetry,
};

/// After a crash, about this much work is read again and dropped as duplicates.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
const END_LOOKUP_INTERVAL: Duration = Duration::from_secs(5);

/// Where each partition ended at some moment. Once the group's offset is there, the consumer has
/// caught up with that moment, and ids that had expired by then may be pruned.
type Milestones = HashMap<Slot, (i64, Instant)>;

/// Stored with each commit, which tells ours from an operator's reset.
pub(super) fn signature(client: &Client) -> String {
    format!("oncebox {}", client.context().shared.engine.records().name)
}

pub(super) fn keep_committing(client: &Client) {
    let shared = &client.context().shared;
    let mut milestones = Milestones::new();
    let mut next_lookup = Instant::now();
    loop {
        thread::park_timeout(COMMIT_INTERVAL);
        if shared.closing.is_cancelled() {
            return;
        }
        let mut result = commit_progress(client, &mut milestones);
        if Instant::now() >= next_lookup
            && !shared.board().partitions.is_empty()
            && !shared.stopping.is_cancelled()
        {
            result = result.and(look_up_ends(client, &mut milestones));
            next_lookup = Instant::now() + END_LOOKUP_INTERVAL;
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
        if partition.committed != Some(advance.next_offset) || advance.caught_up_at.is_some() {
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
    let recorded = note(client, &advances, true).and_then(|()| match client.assignment_lost() {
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
    client.commit(&list, CommitMode::Sync)
}

fn look_up_ends(client: &Client, milestones: &mut Milestones) -> Result<(), Error> {
    let shared = &client.context().shared;
    let asked_at = Instant::now();
    let owned: Vec<_> = shared
        .board()
        .partitions
        .iter()
        .map(|(slot, p)| (*slot, (p.topic.to_string(), p.number)))
        .collect();
    let ends = start::offsets_at(client, owned.iter().map(|(_, id)| (id, Offset::End)))?;
    let beginnings =
        start::offsets_at(client, owned.iter().map(|(_, id)| (id, Offset::Beginning)))?;
    let mut board = shared.board();
    milestones.retain(|slot, _| board.partitions.contains_key(slot));
    for (slot, id) in &owned {
        if let (Some(partition), Some(&end)) = (board.partitions.get_mut(slot), ends.get(id)) {
            // Otherwise an idle partition whose last markers Kafka has deleted would never catch up.
            partition
                .offsets
                .skipped_to(beginnings.get(id).copied().unwrap_or(0));
            milestones.entry(*slot).or_insert((end, asked_at));
            let lag = end - partition.offsets.committable();
            telemetry::lag(
                &shared.engine.records().name,
                &partition.topic,
                partition.number,
                lag,
            );
        }
    }
    Ok(())
}
