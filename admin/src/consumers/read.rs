//! Reads the instances' reports, and sums them up for each consumer.

use std::{collections::BTreeSet, time::SystemTime};

use oncebox_core::{Row, Schema};
use oncebox_inbox::store::{gaps::review, reports, reruns::requests, set_aside::stored};

use super::status::{ConsumerState, ConsumerStatus, Instance};
use crate::{
    database::Database,
    error::Result,
    status::{judge, pause_note},
};

/// Every consumer that reads Kafka or has set messages aside, or one.
pub(crate) async fn read(database: &Database, name: Option<&str>) -> Result<Vec<ConsumerStatus>> {
    let (instances, schema) = (reports::instances(database, name).await?, &database.schema);
    // Before the counts, so that a rerun whose search ends between the two is seen in its queue.
    let searching = requests::searching(database).await?;
    let set_aside = stored::count(database, name).await?;
    let gaps = review::count_open(database, name).await?;
    let names: Vec<_> = set_aside.iter().map(|one| &*one.consumer).collect();
    let mut consumers = Vec::new();
    for row in reports::consumers(database, name, &names).await? {
        let name: &str = row.named("consumer")?;
        let is_own = |row: &&Row| row.named("consumer").is_ok_and(|own: &str| own == name);
        let counts = set_aside.iter().find(|one| one.consumer == name);
        let counts = counts.cloned().unwrap_or_default();
        let mut reruns = BTreeSet::from_iter(counts.reruns);
        for search in searching.iter().filter(is_own) {
            reruns.insert(search.named("id")?);
        }
        let gaps = gaps.iter().filter(|open| open.consumer == name);
        let reports = instances.iter().filter(is_own);
        let paused_at: Option<SystemTime> = row.named("paused_at")?;
        let (paused_by, pause_reason) = pause_note::read(database, Some(name), paused_at).await?;
        let mut consumer = ConsumerStatus {
            name: name.to_owned(),
            set_aside: counts.failed + counts.in_doubt,
            waiting: counts.waiting,
            state: ConsumerState::Gone,
            paused: paused_at.is_some(),
            paused_by,
            pause_reason,
            since: None,
            reason: None,
            problems: Vec::new(),
            lag: None,
            oldest_seconds: None,
            gaps: gaps.map(|open| open.count).sum(),
            other_keys: row.named("other_keys")?,
            reruns: reruns.into_iter().collect(),
            instances: reports
                .map(|row| instance(row, schema))
                .collect::<Result<_>>()?,
        };
        sum_up(&mut consumer, paused_at, schema);
        judge::consumer(&mut consumer, row.named("other_key_record")?, schema);
        consumers.push(consumer);
    }
    Ok(consumers)
}

/// A consumer's instances that are running.
pub(crate) async fn running(database: &Database, name: &str) -> Result<Vec<Instance>> {
    let mut instances = Vec::new();
    for row in reports::instances(database, Some(name)).await? {
        instances.push(instance(&row, &database.schema)?);
    }
    instances.retain(|instance| instance.state != ConsumerState::Gone);
    Ok(instances)
}

/// Whether one of these has the partition. If none has, its owner may lack the grants to report.
pub(crate) fn is_reported(instances: &[Instance], topic: &str, partition: i32) -> bool {
    let name = format!("{topic}:{partition}");
    instances.iter().any(|one| one.partitions.contains(&name))
}

fn instance(row: &Row, schema: &Schema) -> Result<Instance> {
    let mut instance = Instance {
        host: row.named("host")?,
        release: row.named("release")?,
        topics: row.named("topics")?,
        id_source: row.named("id_source")?,
        partitions: row.named("partitions")?,
        lag: row.named("lag")?,
        oldest_seconds: row.named("oldest_seconds")?,
        state: ConsumerState::from_stored(row.named("state")?),
        since: row.named("since")?,
        reason: row.named("reason")?,
        started_at: row.named("started_at")?,
        reported_at: row.named("reported_at")?,
    };
    if !row.named::<bool>("running")? && instance.state != ConsumerState::Gone {
        (instance.state, instance.since) = (ConsumerState::Gone, instance.reported_at);
        instance.reason = Some(format!(
            "it no longer reports, so it has died, cannot reach Postgres or lacks a grant: {}",
            how_to_check(schema)
        ));
    }
    if instance.state == ConsumerState::Gone {
        (instance.lag, instance.oldest_seconds) = (None, None);
    }
    Ok(instance)
}

fn sum_up(consumer: &mut ConsumerStatus, paused_at: Option<SystemTime>, schema: &Schema) {
    let all = &consumer.instances;
    let running: Vec<_> = (all.iter())
        .filter(|instance| instance.state != ConsumerState::Gone)
        .collect();
    let lag: Option<i64> = running.iter().map(|one| one.lag).sum();
    consumer.lag = lag.filter(|_| have_all_partitions(&running, all));
    let ages = running.iter().filter_map(|one| one.oldest_seconds);
    consumer.oldest_seconds = consumer.lag.and(ages.reduce(f64::max));
    let worst = (running.iter().copied())
        .max_by_key(|one| (one.state, std::cmp::Reverse(one.since)))
        .or(all.first());
    let Some(worst) = worst else {
        consumer.reason = Some(format!(
            "it has never reported, so it is not running or lacks a grant: {}",
            how_to_check(schema)
        ));
        return;
    };
    (consumer.state, consumer.since) = match consumer.paused && !running.is_empty() {
        true => (ConsumerState::Paused, paused_at),
        false => (worst.state, Some(worst.since)),
    };
    consumer.reason = worst.reason.clone();
}

/// Nobody measures a partition until the group has given it out, or has taken it from a dead instance.
fn have_all_partitions(running: &[&Instance], all: &[Instance]) -> bool {
    let owned: BTreeSet<_> = running.iter().flat_map(|one| &one.partitions).collect();
    let is_read = |(topic, _): (&str, &str)| {
        running
            .iter()
            .flat_map(|one| &one.topics)
            .any(|read| read == topic)
    };
    let is_left =
        |name: &String| !owned.contains(name) && name.rsplit_once(':').is_some_and(is_read);
    !owned.is_empty() && !all.iter().flat_map(|one| &one.partitions).any(is_left)
}

fn how_to_check(schema: &Schema) -> String {
    format!(
        "run `{}`",
        schema.command("check --access inbox --role ROLE")
    )
}
