//! All that an earlier release left in its tables is found after the migration.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{NewRecord, Process};
use uuid::Uuid;

use super::{
    Released,
    load::{Migrator, migrate_under_load},
};
use crate::rig::{Rig, payloads};

const FOR_GOOD: &str = "36500d";
/// The dump's events keep the timestamps of the day on which it was made.
const ANY_TIME: [(&str, &str); 2] = [
    ("retention.ms", "-1"),
    ("message.timestamp.after.max.ms", "9223372036854775807"),
];

#[tokio::test]
async fn from_1_the_command_keeps_everything_and_a_batch_in_kafka_is_settled() -> Result<()> {
    check(1, Migrator::Command, true).await
}

#[tokio::test]
async fn from_1_plain_sql_keeps_everything_and_a_batch_not_in_kafka_is_sent() -> Result<()> {
    check(1, Migrator::PlainSql, false).await
}

#[tokio::test]
async fn from_2_the_command_keeps_everything_and_a_batch_not_in_kafka_is_sent() -> Result<()> {
    check(2, Migrator::Command, false).await
}

#[tokio::test]
async fn from_2_plain_sql_keeps_everything_and_a_batch_in_kafka_is_settled() -> Result<()> {
    check(2, Migrator::PlainSql, true).await
}

async fn check(version: usize, migrator: Migrator, batch_is_in_kafka: bool) -> Result<()> {
    let old = Released::load(version).await?;
    let staged = migrate_and_compare(&old, migrator).await?;
    tokio::try_join!(outbox(&old, batch_is_in_kafka, &staged), inbox(&old))?;
    window(&old).await
}

/// Returns how many events each writer has staged meanwhile.
async fn migrate_and_compare(old: &Released, migrator: Migrator) -> Result<Vec<u32>> {
    let tables = "select array_agg(tablename::text) from pg_tables where schemaname = 'oncebox'";
    let mut copies = Vec::new();
    for table in old.rig.value::<Vec<String>>(tables).await? {
        assert!(old.rig.count(&table).await? > 0, "{table} is empty");
        let copy = format!("create table {table}_before as table oncebox.{table}");
        old.rig.sql(&copy).await?;
        copies.push(table);
    }
    let staged = migrate_under_load(old, migrator).await?;
    for table in copies {
        let changed = format!(
            "select count(*) from {table}_before as before
             where not exists (select from oncebox.{table} as after where to_jsonb(after) @> to_jsonb(before))"
        );
        assert_eq!(old.rig.value::<i64>(&changed).await?, 0, "{table}");
    }
    for job in ["outbox", "inbox", "relay", "operator"] {
        // Today's grants must add nothing that the migration has not given.
        let role = format!("{}_{job}", old.name);
        let rights = format!(
            "select (select count(*) from pg_class, unnest('{{select,insert,update,delete}}'::text[]) as what
                     where relnamespace = 'oncebox'::regnamespace and relkind in ('r', 'v', 'S')
                       and has_table_privilege('{role}', oid, what))
                  + (select count(*) from pg_proc where pronamespace = 'oncebox'::regnamespace
                       and has_function_privilege('{role}', oid, 'execute'))"
        );
        let before: i64 = old.rig.value(&rights).await?;
        let grants = format!("sql --grants --access {job} --role {role}");
        old.rig.sql(&old.rig.oncebox(&grants).await?).await?;
        assert_eq!(old.rig.value::<i64>(&rights).await?, before, "{job}");
    }
    Ok(staged)
}

async fn outbox(old: &Released, batch_is_in_kafka: bool, staged: &[u32]) -> Result<()> {
    let (rig, kafka, name) = (&old.rig, old.rig.kafka, &old.name);
    let (out, load, absent) = (old.topic("out"), old.topic("load"), old.topic("absent"));
    for topic in [&out, &load] {
        kafka.create_topic(topic, 1, &ANY_TIME).await?;
    }
    let mut expected = vec!["recorded 1", "recorded 2", "recorded 3"];
    if batch_is_in_kafka {
        let markers = format!("oncebox-{name}");
        let compact = [("cleanup.policy", "compact")];
        kafka.create_topic(&markers, 1, &compact).await?;
        let marker = rig.client.query_one("table last_marker", &[]).await?;
        let marker = NewRecord::new(marker.get::<_, Vec<u8>>(1)).key(marker.get::<_, Vec<u8>>(0));
        kafka.produce(&markers, [marker]).await?;
        let sent = expected.iter().map(|text| NewRecord::new(*text));
        kafka.produce(&out, sent).await?;
    }
    let flags = format!("--name {name} --keep-published {FOR_GOOD}");
    let relay = old.rig_of("relay").await?.relay(&flags)?;
    // The held event, the one behind it, and the one for the held topic.
    rig.until("count(*) = 3 from oncebox.outbox").await?;
    expected.extend(["pending 1", "pending 2", "pending 3"]);
    let records = kafka.wait_for_records(&out, 6).await?;
    assert_eq!(payloads(&records), expected);
    let id = "select id::text from outbox_before where payload = 'pending 3'";
    assert_eq!(records[5].id(), Some(&*rig.value::<String>(id).await?));
    assert_eq!(records[5].header("h"), Some(&b"v"[..]));

    let total = staged.iter().sum::<u32>() as usize;
    let mut arrived = payloads(&kafka.wait_for_records(&load, total).await?);
    arrived.sort_by_key(|text| text.as_bytes()[0]);
    let each_writers = staged.iter().enumerate();
    let sent = each_writers.flat_map(|(w, count)| (0..*count).map(move |n| format!("{w} {n}")));
    assert_eq!(arrived, sent.collect::<Vec<_>>());

    let operator = old.rig_of("operator").await?;
    operator.oncebox("status").await?;
    let discarded = operator.oncebox("failed list --discarded").await?;
    assert!(discarded.contains("unwanted"), "{discarded}");
    assert!(operator.oncebox("failed list").await?.contains("too large"));
    let retry = format!("failed retry --topic {out}");
    operator.oncebox(&retry).await?;
    kafka.create_topic(&absent, 1, &ANY_TIME).await?;
    let records = rig.published(&absent, 1).await?;
    assert_eq!(payloads(&records), ["for a missing topic"]);
    let records = rig.published(&out, 8).await?;
    assert_eq!(
        [records[6].key_text(), records[7].text()],
        ["held", "behind"]
    );

    let replay = format!("replay --topic {out} --key k");
    operator.oncebox(&replay).await?;
    let replayed = payloads(&rig.published(&out, 17).await?[8..]);
    assert_eq!(replayed[..3], ["kept 1", "kept 2", "kept 3"]);
    assert_eq!(replayed[3..], expected);
    operator.oncebox(&format!("audit --topic {load}")).await?;
    relay.terminate().await.map(drop)
}

fn consumer(url: &str, brokers: &str, name: &str, topic: &str) -> Result<Process> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inbox-service"));
    Process::spawn("consumer", command.args([url, brokers, name, topic]))
}

/// Makes the dump's offsets those of a topic on this cluster, whose id a consumer finds out.
async fn adopt(old: &Released, topic: &str) -> Result<()> {
    old.rig.kafka.create_topic(topic, 1, &ANY_TIME).await?;
    let scout = Rig::new().await?;
    let (url, brokers) = (scout.database.url(), scout.kafka.brokers());
    let process = consumer(&url, &brokers, &format!("{topic}-scout"), topic)?;
    scout
        .until("count(*) > 0 from oncebox.inbox_offsets")
        .await?;
    process.kill().await?;
    let id: Uuid = scout
        .value("select topic_id from oncebox.inbox_offsets")
        .await?;
    let adopt =
        format!("update oncebox.inbox_offsets set topic_id = '{id}' where topic = '{topic}'");
    old.rig.sql(&adopt).await
}

async fn inbox(old: &Released) -> Result<()> {
    let (rig, name, topic) = (&old.rig, &old.name, old.topic("in"));
    adopt(old, &topic).await?;
    let record = |key: &str, value: &str| NewRecord::new(value).key(key).id(value);
    // The group has no offsets here, so only the noted one keeps these seven from the handler.
    let before_the_offset = (0..7).map(|n| record("x", &format!("read before {n}")));
    let long = "handled, with a long id ".repeat(4);
    let known = ["handled", &long, "rejected", "discarded", "in doubt"].map(|id| record("x", id));
    let new = [record("c", "behind the hold"), record("x", "new")];
    let records = before_the_offset.chain(known).chain(new);
    rig.kafka.produce(&topic, records).await?;
    rig.sql("truncate effects; insert into mended default values")
        .await?;

    let process = consumer(
        &old.login("service").url(),
        &rig.kafka.brokers(),
        name,
        &topic,
    )?;
    rig.until(&format!(
        "next_offset = 14 from oncebox.inbox_offsets where topic = '{topic}'"
    ))
    .await?;
    rig.until("count(*) >= 2 from effects").await?;
    let effects = "select array_agg(encode(value, 'escape') order by key, n) from effects";
    assert_eq!(rig.value::<Vec<String>>(effects).await?, ["crashed", "new"]);

    let operator = old.rig_of("operator").await?;
    let list = format!("failed list --consumer {name}");
    let failed = operator.json(&list).await?;
    assert_eq!(
        [&failed[0]["state"], &failed[1]["state"]],
        ["in_doubt", "failed"]
    );
    let discarded = operator.json(&format!("{list} --discarded")).await?;
    assert_eq!(discarded[0]["reason"], "unwanted");
    let (in_doubt, rejected) = (&failed[0]["id"], &failed[1]["id"]);
    for action in [
        format!("discard {in_doubt} --reason done"),
        format!("retry {rejected}"),
    ] {
        operator
            .oncebox(&format!("failed {action} --consumer {name}"))
            .await?;
    }
    rig.until("count(*) = 0 from oncebox.inbox_set_aside")
        .await?;
    assert_eq!(
        rig.value::<Vec<String>>(effects).await?,
        ["rejected", "waiting", "behind the hold", "crashed", "new"]
    );
    operator.oncebox("prune").await?;
    process.terminate().await.map(drop)
}

async fn window(old: &Released) -> Result<()> {
    let (rig, name) = (&old.rig, &old.name);
    let (from, to) = (old.topic("alerts"), old.topic("alerts-once"));
    adopt(old, &from).await?;
    rig.kafka.create_topic(&to, 1, &ANY_TIME).await?;
    let time = "select message_time from inbox_before where id = 'disk'";
    let time: i64 = rig.value(time).await?;
    // The first takes the place of the record that the earlier release has read.
    let alerts = [500, 0, 29, 90, 31].map(|minute| {
        let alert = NewRecord::new(minute.to_string()).key("disk");
        alert.timestamp(time + minute * 60_000)
    });
    rig.kafka.produce(&from, alerts).await?;
    let dedup = format!(
        "dedup --from {from} --to {to} --id key --window 30m --retention {FOR_GOOD} \
         --consumer {name}-dedup --name {name}"
    );
    let _dedup = Process::spawn("dedup", rig.command(&dedup))?;
    rig.until(&format!(
        "next_offset = 5 from oncebox.inbox_offsets where topic = '{from}'"
    ))
    .await?;
    assert_eq!(payloads(&rig.published(&to, 2).await?), ["90", "31"]);
    Ok(())
}
