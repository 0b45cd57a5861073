//! Waiting until the system has no work left.

use std::iter::repeat;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use oncebox_harness::{Kafka, TIMEOUT, eventually};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use crate::checker::{Testimony, Told};
use crate::feed::{self, Reader};
use crate::service::DEBIT_CONSUMER;
use crate::system::System;
use crate::{bank, parcel, timer};

const REQUEST_LIMIT: Duration = Duration::from_secs(5);

/// Returns how long the system took to drain, or `None` if it stopped making progress first.
pub(crate) async fn drain(system: &System, testimony: &Testimony) -> Result<Option<Duration>> {
    const ROWS_LEFT: &str = "
        select (select count(*) from oncebox.inbox_set_aside where position($1 in key) <> 1)
            + (select count(*) from (
                select transfer from entries
                except select transfer from entries where is_credit
            ) uncredited)
            + (select count(*) from (
                select unnest($2::bigint[]) except select transfer from entries where not is_credit
            ) undebited)
            + (select count(*) from oncebox.outbox_timer where due_at < now() + interval '1 day')";
    // A teller's swallowed transaction is not the product's to clean up.
    system.tellers_proxy.cut();
    let poison = bank::POISON.as_bytes();
    let queued = testimony.transfers.iter().filter(|t| *t.1 == Told::Queued);
    let queued: Vec<_> = queued.map(|(transfer, _)| transfer).collect();
    let client = system.database().connect().await?;

    let start = Instant::now();
    let (mut last_left, mut last_change) = (None, start);
    while last_change.elapsed() < TIMEOUT {
        // In the order in which work flows, so that none slips between the counts.
        let requests = || {
            unread(
                &system.kafka,
                DEBIT_CONSUMER,
                &[bank::REQUESTS],
                bank::PARTITIONS,
            )
        };
        let requests = block_in_place(requests).ok().map(|(_, lag)| lag);
        let readings = readings_left(system).await.ok();
        let rows = client.query_one(ROWS_LEFT, &[&poison, &queued]).await?;
        let events = events_left(&client, SystemTime::now()).await?;
        let left = requests
            .zip(readings)
            .map(|unread| (unread, rows.get::<_, i64>(0), events));
        if left == Some(((0, 0), 0, 0)) {
            return Ok(Some(start.elapsed()));
        } else if left.is_some() && left != last_left {
            (last_left, last_change) = (left, Instant::now());
        }
        sleep(Duration::from_millis(500)).await;
    }
    Ok(None)
}

/// What the relay has yet to do for the events staged until then: publish the good ones, hold the
/// bad ones, and release the topics that exist.
pub(crate) async fn events_left(client: &Client, staged_until: SystemTime) -> Result<i64> {
    const LEFT: &str = "
        select (
            select count(*) from oncebox.outbox o left join parcels p using (id)
            where o.staged_at <= $1 and case
                when p.fate = 'Refused' then o.seq not in (select seq from oncebox.outbox_held_event)
                when p.fate = 'NoTopic' then o.topic not in (select topic from oncebox.outbox_held_topic)
                when p.fate = 'BehindRefused' then false
                when position($2 in o.key) = 1 then o.key not in (
                    select key from oncebox.outbox_held_event where key is not null)
                else true
            end
        ) + (select count(*) from oncebox.outbox_held_topic where not starts_with(topic, $3))";
    let (poison, missing) = (bank::POISON.as_bytes(), parcel::MISSING_TOPIC);
    let row = client
        .query_one(LEFT, &[&staged_until, &poison, &missing])
        .await?;
    Ok(row.get(0))
}

/// Kafka acknowledges a commit before it has marked every partition, and readers stop short of it.
pub(crate) async fn wait_for_the_last_commit(system: &System, testimony: &Testimony) -> Result<()> {
    let mut topics = vec![
        bank::DEBITED,
        bank::CREDITED,
        bank::NOTICES,
        parcel::TOPIC,
        parcel::LONE_TOPIC,
        timer::TOPIC,
    ];
    topics.extend(testimony.new_topics.iter().map(String::as_str));
    let ends = |isolation| {
        let mut config = system.kafka.client_config();
        let consumer: BaseConsumer = config.set("isolation.level", isolation).create()?;
        let mut list = partitions(&topics, bank::PARTITIONS)?;
        if system.branch.is_some() {
            list.add_partition_range(feed::INVOICES, 0, feed::PARTITIONS - 1);
            list.set_all_offsets(Offset::End)?;
        }
        offsets(consumer.offsets_for_times(list, REQUEST_LIMIT)?)
    };
    eventually("no Kafka transaction is open", || async {
        block_in_place(|| Ok(ends("read_committed")? == ends("read_uncommitted")?))
    })
    .await
}

/// The work that is left in the feeds and at the branch.
async fn readings_left(system: &System) -> Result<i64> {
    let Some(branch) = &system.branch else {
        return Ok(0);
    };
    let (client, mut left) = (branch.database().connect().await?, 0);
    for reader in Reader::ALL {
        for topic in reader.topics() {
            let count = system.kafka.leaders(topic).await?.len() as i32;
            let (ends, lag) =
                block_in_place(|| unread(&system.kafka, reader.name(), &[topic], count))?;
            // After a restore the group is at the end, and the database is not.
            left += lag + distance(&ends, &system.stored_offsets(topic).await?);
        }
        let invoices = client
            .query_one("select count(*) from oncebox.outbox", &[])
            .await?;
        left += invoices.get::<_, i64>(0);
    }
    Ok(left)
}

/// The ends of a consumer group's partitions, and how far its committed offsets are from them.
fn unread(kafka: &Kafka, group: &str, topics: &[&str], count: i32) -> Result<(Vec<i64>, i64)> {
    let mut config = kafka.client_config();
    config.set("isolation.level", "read_uncommitted");
    let consumer: BaseConsumer = config.set("group.id", group).create()?;
    let all = || partitions(topics, count);
    let ends = offsets(consumer.offsets_for_times(all()?, REQUEST_LIMIT)?)?;
    let committed = offsets(consumer.committed_offsets(all()?, REQUEST_LIMIT)?)?;
    let lag = distance(&ends, &committed);
    Ok((ends, lag))
}

fn distance(ends: &[i64], offsets: &[i64]) -> i64 {
    let offsets = offsets.iter().chain(repeat(&0));
    (ends
        .iter()
        .zip(offsets)
        .map(|(end, at)| (end - at.max(&0)).abs()))
    .sum()
}

fn partitions(topics: &[&str], count: i32) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for topic in topics {
        list.add_partition_range(topic, 0, count - 1);
    }
    list.set_all_offsets(Offset::End)?;
    Ok(list)
}

fn offsets(list: TopicPartitionList) -> Result<Vec<i64>> {
    let elements = list.elements();
    let offsets = elements.iter().map(|element| {
        element.error()?;
        element.offset().to_raw().context("no offset")
    });
    offsets.collect()
}
