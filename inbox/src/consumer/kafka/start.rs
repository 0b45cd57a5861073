//! Where to start a newly assigned partition, given the group's offset and the note in Postgres.

use std::{collections::HashMap, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};
use tracing::warn;
use uuid::Uuid;

use super::{Client, commit, topic_id, unavailable};
use crate::{
    Error, ErrorKind,
    consumer::notes::{Note, PartitionId},
};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    At(i64),
    First,
    /// The database went back to `noted`, and the work from there to `committed` must be redone.
    Redo {
        noted: i64,
        committed: i64,
    },
    /// The database has never seen a partition that this consumer has committed for.
    Unknown,
    /// The group's offset has expired, and the note stands in for it.
    Resume(i64),
    /// The group has no offset, and nothing tells whether the note is about this very topic.
    Unsure(i64),
}

/// `ours` is whether this consumer made the commit, rather than an operator or an earlier service.
fn decide(committed: Option<i64>, ours: bool, note: Option<Note>, topic_id: Uuid) -> Start {
    match (committed, note) {
        (None, Some(note)) if note.topic_id.is_nil() || topic_id.is_nil() => {
            Start::Unsure(note.next_offset)
        }
        (None, Some(note)) if note.topic_id == topic_id => Start::Resume(note.next_offset),
        (None, _) => Start::First,
        (Some(_), None) if ours => Start::Unknown,
        (
            Some(committed),
            Some(Note {
                next_offset: noted, ..
            }),
        ) if ours && committed > noted => Start::Redo { noted, committed },
        (Some(committed), _) => Start::At(committed),
    }
}

pub(super) fn find(
    client: &Client,
    partitions: &[PartitionId],
) -> Result<HashMap<PartitionId, Note>, Error> {
    let engine = &client.context().shared.engine;
    let consumer = &engine.records().name;
    // The group first: its last owner writes the note first, so read this way the note is never behind.
    let commits = committed(client, partitions)
        .map_err(|error| unavailable("read the group's offsets", &error))?;
    let notes = client
        .context()
        .wait_for(async |shared| shared.engine.read_notes().await)?;
    let topic_ids = topic_ids(client, partitions)?;
    let plans: Vec<_> = commits
        .into_iter()
        .map(|(id, offset, ours)| {
            (
                decide(offset, ours, notes.get(&id).copied(), topic_ids[&*id.0]),
                id,
            )
        })
        .collect();
    let unplaced = plans
        .iter()
        .filter(|(plan, _)| !matches!(plan, Start::At(_)));
    let beginnings = offsets_at(client, unplaced.map(|(_, id)| (id, Offset::Beginning)))?;

    let mut starts = HashMap::new();
    for (plan, id) in plans {
        let (topic, partition) = &id;
        let beginning = beginnings.get(&id).copied().unwrap_or(0);
        let next_offset = match plan {
            Start::At(offset) => offset,
            Start::First => beginning,
            Start::Resume(noted) => noted.max(beginning),
            Start::Unsure(noted) if noted <= beginning => beginning,
            Start::Unsure(noted) => {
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
            Start::Redo { noted, committed } if noted >= beginning => {
                warn!(%consumer, %topic, partition, noted, committed, "the database went back in time; redoing the missing work");
                noted
            }
            Start::Redo { noted, committed } => {
                return Err(refusal(
                    &id,
                    &format!(
                        "the database went back to offset {noted} while the group is at {committed}, \
                     and Kafka has deleted the records below {beginning}. Restore a later backup. Or, to accept the loss"
                    ),
                ));
            }
            Start::Unknown => {
                return Err(refusal(
                    &id,
                    "the group has offsets from this consumer, but the database has no trace of them. \
                     Check that it is the right database. If it is new or was restored, and the work should be redone",
                ));
            }
        };
        let topic_id = topic_ids[topic.as_str()];
        starts.insert(
            id,
            Note {
                next_offset,
                topic_id,
            },
        );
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
    let topic_ids = topic_ids(client, &partitions)?;
    let ends = offsets_at(client, partitions.iter().map(|id| (id, Offset::End)))?;
    let mut notes = HashMap::new();
    for (id, next_offset) in ends {
        let topic_id = topic_ids[&*id.0];
        notes.insert(
            id,
            Note {
                next_offset,
                topic_id,
            },
        );
    }
    member.wait_for(async move |shared| shared.engine.note_first(&notes).await)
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
        .filter_map(|(id, offset, _)| offset.is_none().then_some(id))
        .collect())
}

fn topic_ids<'a>(
    client: &Client,
    partitions: &'a [PartitionId],
) -> Result<HashMap<&'a str, Uuid>, Error> {
    let mut ids = HashMap::new();
    for (topic, _) in partitions {
        if !ids.contains_key(topic.as_str()) {
            let id = topic_id::look_up(client, topic, LOOKUP_TIMEOUT)
                .map_err(|error| unavailable("look up a topic's id", &error))?;
            ids.insert(topic.as_str(), id);
        }
    }
    Ok(ids)
}

fn refusal((topic, partition): &PartitionId, problem: &str) -> Error {
    let message = format!(
        "cannot start partition {partition} of {topic}: {problem}, stop every instance and run \
         `kafka-consumer-groups.sh --bootstrap-server BROKER --group GROUP --topic {topic} --reset-offsets --to-earliest --execute`"
    );
    Error::new(ErrorKind::Setup, message)
}

/// Each partition's committed offset, and whether this consumer committed it.
fn committed(
    client: &Client,
    partitions: &[PartitionId],
) -> KafkaResult<Vec<(PartitionId, Option<i64>, bool)>> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, *partition);
    }
    let signature = commit::signature(client);
    let mut commits = Vec::new();
    for element in client.committed_offsets(list, LOOKUP_TIMEOUT)?.elements() {
        // A failed lookup looks like "never committed" but for this.
        element.error()?;
        // `metadata` panics on bytes that are not UTF-8, which another client may have committed.
        let ours = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            element.metadata() == signature
        }));
        let offset = element.offset().to_raw().filter(|offset| *offset >= 0);
        commits.push((
            (element.topic().to_owned(), element.partition()),
            offset,
            ours.unwrap_or(false),
        ));
    }
    Ok(commits)
}

/// The offsets at the beginning or the end.
pub(super) fn offsets_at<'a>(
    client: &Client,
    wanted: impl Iterator<Item = (&'a PartitionId, Offset)>,
) -> Result<HashMap<PartitionId, i64>, Error> {
    let look_up = || -> KafkaResult<_> {
        let (mut list, mut found) = (TopicPartitionList::new(), HashMap::new());
        for ((topic, partition), at) in wanted {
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
