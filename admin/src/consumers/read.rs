//! Reads the instances' reports, and sums them up for each consumer.

use std::{collections::BTreeSet, time::SystemTime};

use oncebox_core::{Params, Row, Schema};
use uuid::Uuid;

use super::status::{ConsumerState, ConsumerStatus, Instance};
use crate::{database::Database, error::Result};

/// Whether a row of `inbox_instance` is of a running instance. One reports every five seconds.
pub(crate) const IS_RUNNING: &str =
    "(state <> 'gone' and reported_at - now() between '-20 s' and '20 s')";

/// Whether a row with `topic` and `partition` is of a partition that no running instance of the
/// consumer in parameter `$1` reports. Its owner may be of the first release, or lack the grants.
pub(crate) fn is_unreported() -> String {
    format!(
        "topic || ':' || partition not in (
            select unnest(partitions) from {{schema}}.inbox_instance where consumer = $1 and {IS_RUNNING})"
    )
}

const CONSUMERS: &str = "
    select consumer, count(*) filter (where state <> 'waiting'), count(*) filter (where state = 'waiting'),
        (select count(*) from {schema}.inbox_gaps as gap where gap.consumer = known.consumer
            and (acknowledged_at is null or cause = 'corrupt' and end_offset is null)),
        (select paused_at from {schema}.inbox_consumer as own where own.consumer = known.consumer),
        coalesce(array_agg(distinct rerun) filter (where state = 'waiting' and rerun is not null), '{}'),
        array(
            select distinct id from {schema}.inbox_rerun_partition join {schema}.inbox_rerun as request on id = rerun
            where request.consumer = known.consumer and not done),
        (select other_keys from {schema}.inbox_identity as own where own.consumer = known.consumer),
        (select other_key_record from {schema}.inbox_identity as own
         where own.consumer = known.consumer and other_key_at > now() - interval '7 days')
    from (
        select consumer, state, rerun from {schema}.inbox_set_aside
        union all
        select consumer, null, null from {schema}.inbox_offsets
        union all
        select consumer, null, null from {schema}.inbox_consumer
    ) known where $1 is null or consumer = $1 group by consumer order by consumer";

/// Every consumer that reads Kafka or has set messages aside, or one.
pub(crate) async fn read(database: &Database, name: Option<&str>) -> Result<Vec<ConsumerStatus>> {
    let instances = format!(
        "select * from (
            select consumer, {IS_RUNNING} as running, host, release, topics, id_source, partitions, lag,
                oldest_ms / 1000.0::float8, state, since, reason, started_at, reported_at,
                row_number() over (partition by consumer order by reported_at desc) as place
            from {{schema}}.inbox_instance where $1 is null or consumer = $1
        ) as reports where place = 1 or reported_at > now() - interval '1 hour'
        order by running desc, case when running then started_at end, reported_at desc"
    );
    let name: Params = &[&name];
    let (instances, schema) = (database.query(&instances, name).await?, &database.schema);
    let mut consumers = Vec::new();
    for row in database.query(CONSUMERS, name).await? {
        let (queued, searching): (Vec<Uuid>, Vec<Uuid>) = (row.get(5)?, row.get(6)?);
        let reruns = BTreeSet::from_iter(queued.into_iter().chain(searching));
        let mut consumer = ConsumerStatus {
            name: row.get(0)?,
            set_aside: row.get(1)?,
            waiting: row.get(2)?,
            state: ConsumerState::Gone,
            paused: false,
            since: None,
            reason: None,
            lag: None,
            oldest_seconds: None,
            gaps: row.get(3)?,
            other_keys: row.get::<Option<_>>(7)?.unwrap_or(0),
            reruns: reruns.into_iter().collect(),
            instances: Vec::new(),
        };
        for report in &instances {
            if report.get::<&str>(0)? == consumer.name {
                consumer.instances.push(instance(report, schema)?);
            }
        }
        sum_up(&mut consumer, row.get(4)?, row.get(8)?, schema);
        consumers.push(consumer);
    }
    Ok(consumers)
}

fn instance(row: &Row, schema: &Schema) -> Result<Instance> {
    let mut instance = Instance {
        host: row.get(2)?,
        release: row.get(3)?,
        topics: row.get(4)?,
        id_source: row.get(5)?,
        partitions: row.get(6)?,
        lag: row.get(7)?,
        oldest_seconds: row.get(8)?,
        state: ConsumerState::from_stored(row.get(9)?),
        since: row.get(10)?,
        reason: row.get(11)?,
        started_at: row.get(12)?,
        reported_at: row.get(13)?,
    };
    if !row.get::<bool>(1)? && instance.state != ConsumerState::Gone {
        (instance.state, instance.since) = (ConsumerState::Gone, instance.reported_at);
        instance.reason = Some(format!(
            "it no longer reports, so it has died, cannot reach Postgres or lacks a grant: {}",
            how_to_check(schema)
        ));
    }
    Ok(instance)
}

fn sum_up(
    consumer: &mut ConsumerStatus,
    paused_at: Option<SystemTime>,
    other_key_record: Option<&str>,
    schema: &Schema,
) {
    let all = &consumer.instances;
    let running: Vec<_> = (all.iter())
        .filter(|instance| instance.state != ConsumerState::Gone)
        .collect();
    consumer.lag = running.iter().map(|one| one.lag).reduce(|a, b| a + b);
    let ages = running.iter().filter_map(|one| one.oldest_seconds);
    consumer.oldest_seconds = ages.reduce(f64::max);
    let worst = (running.iter().copied())
        .max_by_key(|one| (one.state, std::cmp::Reverse(one.since)))
        .or(all.first());
    let mut reasons = Vec::new();
    match worst {
        Some(worst) => {
            (consumer.state, consumer.since) = (worst.state, Some(worst.since));
            reasons.extend(worst.reason.clone());
        }
        None => reasons.push(format!(
            "it has never reported, so it is not running, runs the first release or lacks a grant: {}",
            how_to_check(schema)
        )),
    }
    let command = |text: &str| schema.command(&format!("{text} --consumer {}", consumer.name));
    if paused_at.is_some() {
        consumer.paused = true;
        if !running.is_empty() {
            (consumer.state, consumer.since) = (ConsumerState::Paused, paused_at);
        }
        reasons.push(format!("it is paused until `{}`", command("resume")));
    }
    if consumer.gaps > 0 {
        let list = command("gaps list");
        reasons.push(format!("it has a gap in what it has read: see `{list}`"));
    }
    if let Some(record) = other_key_record {
        let copies = match consumer.other_keys {
            1 => "1 skipped copy".to_owned(),
            many => format!("{many} skipped copies"),
        };
        reasons.push(format!(
            "{copies} had another key than the first with that id, last at {record}, so check that its id source tells messages apart"
        ));
    }
    consumer.reason = (!reasons.is_empty()).then(|| reasons.join("; "));
}

fn how_to_check(schema: &Schema) -> String {
    format!(
        "run `{}`",
        schema.command("check --access inbox --role ROLE")
    )
}
