//! Looks up what decides where a newly assigned partition starts.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use oncebox_connect::kafka::ffi::leader_epochs;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};
use tracing::warn;

use super::{
    assignment::{self, Starts},
    lookup::{LOOKUP_TIMEOUT, offsets_at, unavailable},
    member::Client,
    signature::Signature,
    start_offset::{Commit, Plan, Signer, Start, differ, plan},
};
use crate::{
    error::{Error, ErrorKind},
    record::PartitionId,
    store::offsets::{landmarks::Place, progress},
};

pub(super) fn find(client: &Client, partitions: &[PartitionId]) -> Result<Starts, Error> {
    let member = client.context();
    let consumer = member.session.context.name();
    // The group first: its last owner writes to Postgres first, so read this way Postgres is never behind.
    let commits = committed(client, &Signature::of(member)?, partitions)
        .map_err(|error| unavailable("read the group's offsets", &error))?;
    let rows = member.wait_for(async |context| progress::read(&context.store).await)?;
    let topics = member.topic_ids.track(partitions.iter().map(|id| &id.0))?;
    // Each topic with a number from which on its partitions are younger than the consumer.
    let younger: HashSet<_> = rows
        .iter()
        .filter_map(
            |((name, _), row)| match differ(row.topic_id, topics.get(name)?.id) {
                true => Some((name, 0)),
                false => Some((name, row.first_partitions?)),
            },
        )
        .collect();
    let plain: HashSet<_> = (commits.iter())
        .filter(|(_, commit)| commit.is_some_and(|commit| commit.signer == Signer::Plain))
        .map(|(id, _)| id.clone())
        .collect();
    let plans: Vec<_> = commits
        .into_iter()
        .map(|(id, commit)| {
            let added_later = younger
                .iter()
                .any(|(name, from)| **name == id.0 && *from <= id.1);
            (
                plan(commit, rows.get(&id), topics[&id.0].id, added_later),
                id,
            )
        })
        .collect();
    let unplaced = plans
        .iter()
        .filter(|(plan, _)| !matches!(plan, Plan::At(_)));
    let beginnings = offsets_at(client, unplaced.map(|(_, id)| id), Offset::Beginning)?;

    let beginning_of = |id| beginnings.get(id).map_or(0, |place: &Place| place.offset);
    // A reset of the others would repeat work whose ids may be pruned.
    let all_lost_of = |topic: &str| {
        let lost = plans.iter().filter(|(plan, id)| match plan {
            Plan::Redo { from, committed } => *from < beginning_of(id).min(*committed),
            plan => *plan == Plan::Unknown,
        });
        let lost = lost.filter(|(_, id)| id.0 == topic);
        let numbers: BTreeSet<_> = lost.map(|(_, id)| id.1).collect();
        let numbers: Vec<_> = numbers.iter().map(i32::to_string).collect();
        format!("{topic}:{}", numbers.join(","))
    };

    let mut starts = Starts::new();
    for (plan, id) in &plans {
        let ((topic, partition), beginning) = (id, beginning_of(id));
        let mut start = match plan.clone() {
            Plan::At(start) => start,
            Plan::First => Start::at(beginning),
            Plan::Unsure(stored) if stored <= beginning => Start::at(stored),
            Plan::Unsure(stored) => {
                let problem = format!(
                    "the group has no offset, and without a topic id nothing tells whether the offset \
                     {stored} in the database is about this topic or an earlier one of its name. \
                     If it is the same topic, use `--topic {topic}:{partition} --to-offset {stored}` \
                     in the command that follows. If it was made anew"
                );
                return Err(refusal(id, &problem, topic));
            }
            Plan::Redo { from, committed } if from >= beginning.min(committed) => {
                warn!(%consumer, %topic, partition, noted = from, committed, "the database went back in time; redoing the missing work");
                Start::at(from)
            }
            Plan::Redo { from, committed } => {
                let problem = format!(
                    "the database has no trace of the work from offset {from} on, while the group is at {committed}, \
                     and Kafka has deleted the records below {beginning}. Restore a later backup. Or, to accept the loss"
                );
                return Err(refusal(id, &problem, &all_lost_of(topic)));
            }
            Plan::Unknown => {
                let problem = "the group has offsets from this consumer, but the database has no trace of them. \
                     Check that it is the right database. If it is new or was restored, and the work should be redone";
                return Err(match rows.keys().any(|(name, _)| name == topic) {
                    true => refusal(id, problem, &all_lost_of(topic)),
                    false => refusal(id, problem, topic),
                });
            }
        };
        start.seen = (rows.get(id)).and_then(|row| row.landmarks.clone().map(Box::new));
        start.signs_plainly = plain.contains(id);
        starts.insert(id.clone(), (topics[topic], start));
    }
    Ok(starts)
}

/// At a consumer's very first start, stores the end of every partition, whichever instance will get
/// it. A partition without an offset is then one that was added later, and all of it is new.
pub(super) fn store_ends_if_first(client: &Client) -> Result<(), Error> {
    let member = client.context();
    if !member
        .wait_for(async |context| progress::read(&context.store).await)?
        .is_empty()
    {
        return Ok(());
    }
    // Serves the client's errors. Nothing is subscribed to yet.
    let _ = client.poll(Duration::from_millis(100));
    let partitions = uncommitted_partitions(client, &Signature::of(member)?)
        .map_err(|error| unavailable("list the topics' partitions", &error))?;
    let topics = member.topic_ids.track(partitions.iter().map(|id| &id.0))?;
    let mut starts = Starts::new();
    for (id, end) in offsets_at(client, partitions.iter(), Offset::End)? {
        let topic = topics[&id.0];
        starts.insert(id, (topic, Start::at(end.offset)));
    }
    member.wait_for(async move |context| assignment::store_first(&context, &starts).await)
}

/// None if the consumer has committed any: it has then run before, and the database went back.
fn uncommitted_partitions(client: &Client, signature: &Signature) -> KafkaResult<Vec<PartitionId>> {
    let mut partitions = Vec::new();
    for name in &client.context().session.context.config.topics {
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
    let commits = committed(client, signature, &partitions)?;
    let is_first = !(commits.iter()).any(|(_, commit)| commit.is_some_and(|c| c.is_ours()));
    Ok(commits
        .into_iter()
        .filter_map(|(id, commit)| (is_first && commit.is_none()).then_some(id))
        .collect())
}

fn refusal((topic, partition): &PartitionId, problem: &str, to_reset: &str) -> Error {
    let message = format!(
        "cannot start partition {partition} of {topic}: {problem}, stop every instance and run \
         `kafka-consumer-groups.sh --bootstrap-server BROKER --group GROUP --topic {to_reset} --reset-offsets --to-earliest --execute`"
    );
    Error::new(ErrorKind::Setup, message)
}

fn committed(
    client: &Client,
    signature: &Signature,
    partitions: &[PartitionId],
) -> KafkaResult<Vec<(PartitionId, Option<Commit>)>> {
    let mut list = TopicPartitionList::new();
    for (topic, partition) in partitions {
        list.add_partition(topic, *partition);
    }
    let mut commits = Vec::new();
    let list = client.committed_offsets(list, LOOKUP_TIMEOUT)?;
    for (element, epoch) in list.elements().iter().zip(leader_epochs(&list)) {
        // A failed lookup looks like "never committed" but for this.
        element.error()?;
        // `metadata` panics on bytes that are not UTF-8, which another client may have committed.
        let signer = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            signature.read(element.metadata())
        }));
        let offset = element.offset().to_raw().filter(|offset| *offset >= 0);
        let commit = offset.map(|offset| Commit {
            offset,
            epoch,
            signer: signer.unwrap_or(Signer::Other),
        });
        commits.push(((element.topic().to_owned(), element.partition()), commit));
    }
    Ok(commits)
}
