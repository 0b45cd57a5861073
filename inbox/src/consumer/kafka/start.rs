//! Where to start a newly assigned partition, given the group's offset and the note in Postgres.

use std::{collections::HashMap, time::Duration};

use rdkafka::{Offset, TopicPartitionList, consumer::Consumer, error::KafkaResult};
use tracing::warn;

use super::{Client, commit, unavailable};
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
    /// The group's offset has expired, or the topic was made anew. The time tells which.
    Resume {
        noted: i64,
        time: Option<i64>,
    },
}

/// `ours` is whether this consumer made the commit, rather than an operator or an earlier service.
fn decide(committed: Option<i64>, ours: bool, note: Option<Note>) -> Start {
    match (committed, note) {
        (None, None) => Start::First,
        (None, Some(note)) => Start::Resume {
            noted: note.next_offset,
            time: note.message_time,
        },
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
) -> Result<HashMap<PartitionId, i64>, Error> {
    let engine = &client.context().shared.engine;
    let consumer = &engine.records().name;
    // The group first: its last owner writes the note first, so read this way the note is never behind.
    let commits = committed(client, partitions)
        .map_err(|error| unavailable("read the group's offsets", &error))?;
    let notes = client
        .context()
        .wait_for(async |shared| shared.engine.read_notes().await)?;
    let plans: Vec<_> = commits
        .into_iter()
        .map(|(id, offset, ours)| (decide(offset, ours, notes.get(&id).copied()), id))
        .collect();

    let look_up = |wanted: &dyn Fn(Start) -> Option<Offset>| {
        offsets_at(
            client,
            plans
                .iter()
                .filter_map(|(plan, id)| Some((id, wanted(*plan)?))),
        )
    };
    let beginnings = look_up(&|plan| (!matches!(plan, Start::At(_))).then_some(Offset::Beginning))?;
    let found = look_up(&|plan| match plan {
        Start::First if engine.settings().start_at_end => Some(Offset::End),
        Start::Resume { time, .. } => Some(
            time.filter(|time| *time >= 0)
                .map_or(Offset::End, Offset::Offset),
        ),
        _ => None,
    })?;

    let mut starts = HashMap::new();
    for (plan, id) in plans {
        let (topic, partition) = &id;
        let beginning = beginnings.get(&id).copied().unwrap_or(0);
        let found = found.get(&id).copied().unwrap_or(beginning);
        let start = match plan {
            Start::At(offset) => offset,
            Start::First => found,
            Start::Resume { noted, .. } => noted.min(found).max(beginning),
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
        starts.insert(id, start);
    }
    Ok(starts)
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

/// The offsets at the beginning, the end or a timestamp. Leaves out a partition with no record so late.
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
