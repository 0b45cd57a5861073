//! Looks up what decides where a newly assigned partition starts.

use std::{collections::HashSet, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};
use tracing::warn;

use super::{Client, LOOKUP_TIMEOUT, commit, ends::offsets_at, epoch, unavailable};
use crate::{
    Error, ErrorKind,
    consumer::{
        notes::PartitionId,
        opening::Starts,
        placement::{Commit, Plan, Start, differ, plan},
    },
};

pub(super) fn find(client: &Client, partitions: &[PartitionId]) -> Result<Starts, Error> {
    let member = client.context();
    let consumer = &member.shared.engine.records().name;
    // The group first: its last owner writes the note first, so read this way the note is never behind.
    let commits = committed(client, partitions)
        .map_err(|error| unavailable("read the group's offsets", &error))?;
    let notes = member.wait_for(async |shared| shared.engine.read_notes().await)?;
    let topics = member.lookout.watch(partitions.iter().map(|id| &id.0))?;
    // Each topic with a number from which on its partitions are younger than the consumer.
    let younger: HashSet<_> = notes
        .iter()
        .filter_map(
            |((name, _), note)| match differ(note.topic_id, topics.get(name)?.id) {
                true => Some((name, 0)),
                false => Some((name, note.first_partitions?)),
            },
        )
        .collect();
    let plans: Vec<_> = commits
        .into_iter()
        .map(|(id, commit)| {
            let added_later = younger
                .iter()
                .any(|(name, from)| **name == id.0 && *from <= id.1);
            (
                plan(
                    commit,
                    notes.get(&id).copied(),
                    topics[&id.0].id,
                    added_later,
                ),
                id,
            )
        })
        .collect();
    let unplaced = plans
        .iter()
        .filter(|(plan, _)| !matches!(plan, Plan::At(_)));
    let beginnings = offsets_at(client, unplaced.map(|(_, id)| id), Offset::Beginning)?;

    let mut starts = Starts::new();
    for (plan, id) in plans {
        let (topic, partition) = &id;
        let beginning = beginnings.get(&id).copied().unwrap_or(0);
        let start = match plan {
            Plan::At(start) => start,
            Plan::First => Start::at(beginning),
            Plan::Unsure(noted) if noted <= beginning => Start::at(noted),
            Plan::Unsure(noted) => {
                return Err(refusal(
                    &id,
                    &format!(
                        "the group has no offset, and without a topic id nothing tells whether the offset \
                         {noted} in the database is about this topic or an earlier one of its name. \
                         If it is the same topic, use `--topic {topic}:{partition} --to-offset {noted}` \
                         in the command that follows. If it was made anew"
                    ),
                ));
            }
            Plan::Redo { noted, committed } if noted >= beginning => {
                warn!(%consumer, %topic, partition, noted, committed, "the database went back in time; redoing the missing work");
                Start::at(noted)
            }
            Plan::Redo { noted, committed } => {
                return Err(refusal(
                    &id,
                    &format!(
                        "the database went back to offset {noted} while the group is at {committed}, \
                     and Kafka has deleted the records below {beginning}. Restore a later backup. Or, to accept the loss"
                    ),
                ));
            }
            Plan::Unknown => {
                return Err(refusal(
                    &id,
                    "the group has offsets from this consumer, but the database has no trace of them. \
                     Check that it is the right database. If it is new or was restored, and the work should be redone",
                ));
            }
        };
        let topic = topics[topic];
        starts.insert(id, (topic, start));
    }
    Ok(starts)
}

/// At a consumer's very first start, notes the end of every partition, whichever instance will get
/// it. A partition without a note is then one that was added later, and all of it is new.
pub(super) fn note_ends_if_first(client: &Client) -> Result<(), Error> {
    let member = client.context();
    if !member
        .wait_for(async |shared| shared.engine.read_notes().await)?
        .is_empty()
    {
        return Ok(());
    }
    // Serves the request for an OAuth token. Nothing is subscribed to yet.
    let _ = client.poll(Duration::from_millis(100));
    let partitions = uncommitted_partitions(client)
        .map_err(|error| unavailable("list the topics' partitions", &error))?;
    let topics = member.lookout.watch(partitions.iter().map(|id| &id.0))?;
    let mut starts = Starts::new();
    for (id, end) in offsets_at(client, partitions.iter(), Offset::End)? {
        let topic = topics[&id.0];
        starts.insert(id, (topic, Start::at(end)));
    }
    member.wait_for(async move |shared| shared.engine.note_first(&starts).await)
}

fn uncommitted_partitions(client: &Client) -> KafkaResult<Vec<PartitionId>> {
    let mut partitions = Vec::new();
    for name in &client.context().shared.engine.settings().topics {
        for topic in client.fetch_metadata(Some(name), LOOKUP_TIMEOUT)?.topics() {
            match topic.error().map(RDKafkaErrorCode::from) {
                None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
            partitions.extend(topic.partitions().iter().map(|p| (name.clone(), p.id())));
        }
    }
    if partitions.is_empty() {
        return Ok(partitions);
    }
    let commits = committed(client, &partitions)?.into_iter();
    Ok(commits
        .filter_map(|(id, commit)| commit.is_none().then_some(id))
        .collect())
}

fn refusal((topic, partition): &PartitionId, problem: &str) -> Error {
    let message = format!(
        "cannot start partition {partition} of {topic}: {problem}, stop every instance and run \
         `kafka-consumer-groups.sh --bootstrap-server BROKER --group GROUP --topic {topic} --reset-offsets --to-earliest --execute`"
    );
    Error::new(ErrorKind::Setup, message)
}

fn committed(
    client: &Client,
    partitions: &[PartitionId],
) -> KafkaResult<Vec<(PartitionId, Option<Commit>)>> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, *partition);
    }
    let signature = commit::signature(client);
    let mut commits = Vec::new();
    let list = client.committed_offsets(list, LOOKUP_TIMEOUT)?;
    for (element, epoch) in list.elements().iter().zip(epoch::all(&list)) {
        // A failed lookup looks like "never committed" but for this.
        element.error()?;
        // `metadata` panics on bytes that are not UTF-8, which another client may have committed.
        let ours = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            element.metadata() == signature
        }));
        let offset = element.offset().to_raw().filter(|offset| *offset >= 0);
        let commit = offset.map(|offset| Commit {
            offset,
            epoch,
            ours: ours.unwrap_or(false),
        });
        commits.push(((element.topic().to_owned(), element.partition()), commit));
    }
    Ok(commits)
}
