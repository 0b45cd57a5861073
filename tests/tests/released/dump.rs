//! Has the released programs fill every table, and dumps the result into `target/tmp`.
//!
//! The files in `tests/tests/relay/upgrade` are copies of each release's run.

use std::path::Path;

use anyhow::{Context, Result};
use oncebox_harness::{NewRecord, run};
use rdkafka::{Offset, TopicPartitionList, admin::AdminOptions};

use crate::{Release::Old, World};

/// Stands for the start of every topic's and consumer's name, which is unique to each run.
const PLACEHOLDER: &str = "name-of-this-run";
/// So that nothing in the dump expires.
const FOR_GOOD: &str = "36500d";

#[tokio::test]
async fn the_released_programs_fill_every_table() -> Result<()> {
    let world = World::new().await?;
    let name = world.kafka.topic_name();
    fill_window(&world, &name).await?;
    fill_repairs(&world, &name).await?;
    fill_inbox(&world, &name).await?;
    fill_outbox(&world, &name).await?;

    let tables = "select array_agg(tablename::text) from pg_tables where schemaname = 'oncebox'";
    for table in world.value::<Vec<String>>(tables).await? {
        let filled = format!("select exists (select from oncebox.{table})");
        assert!(world.value::<bool>(&filled).await?, "{table} is empty");
    }
    let mut dump = world.database.pg_dump()?;
    dump.args(["--inserts", "--no-owner", "--no-privileges"])
        // Names inside bytes stay readable, and so can be replaced.
        .env("PGOPTIONS", "-c bytea_output=escape");
    let dump = run(dump).await?.replace(&name, PLACEHOLDER);
    // Commands for psql, and a setting that Postgres knows only from version 17.
    let portable = |line: &&str| !line.starts_with('\\') && !line.contains("transaction_timeout =");
    let dump: Vec<_> = dump.lines().filter(portable).collect();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(folder.join("schema-2.sql"), dump.join("\n"))?;
    let grants = world.oncebox(Old, "sql --grants").await?;
    Ok(std::fs::write(folder.join("grants-2.sql"), grants)?)
}

async fn fill_window(world: &World, name: &str) -> Result<()> {
    let (from, to) = (format!("{name}-alerts"), format!("{name}-alerts-once"));
    for topic in [&from, &to] {
        world.kafka.create_topic(topic, 1, &[]).await?;
    }
    let alert = NewRecord::new("alert").key("disk");
    world.kafka.produce(&from, [alert]).await?;
    let dedup = world.spawn(
        Old,
        &format!(
            "dedup --from {from} --to {to} --id key --window 30m --retention {FOR_GOOD} \
             --consumer {name}-dedup --name {name}"
        ),
    )?;
    world.kafka.wait_for_records(&to, 1).await?;
    world.until("count(*) = 0 from oncebox.outbox").await?;
    dedup.terminate().await.map(drop)
}

/// Until the function `refuse` is dropped.
async fn refuse_deletes(world: &World, table: &str) -> Result<()> {
    let refuse = format!(
        "create function refuse() returns trigger language plpgsql as $$ begin raise 'not now'; end $$;
         create trigger refuse before delete on oncebox.{table} for each row execute function refuse()"
    );
    world.sql(&refuse).await
}

/// A replay, a gap and a rerun, on a topic and a consumer of their own.
async fn fill_repairs(world: &World, name: &str) -> Result<()> {
    let topic = format!("{name}-repaired");
    world.kafka.create_topic(&topic, 1, &[]).await?;
    let arguments = format!("{topic} {topic} --retention {FOR_GOOD}");
    let relay = format!("relay --name {name} --keep-published {FOR_GOOD}");
    let (relay, consumer) = (world.spawn(Old, &relay)?, world.consumer(Old, &arguments)?);
    let noted = |offset| {
        format!("bool_or(next_offset = {offset} and topic = '{topic}') from oncebox.inbox_offsets")
    };
    world
        .sql(&format!("select oncebox.stage('{topic}', 'k', 'replayed')"))
        .await?;
    world.until("count(*) = 1 from effects").await?;
    world.until("count(*) = 0 from oncebox.outbox").await?;
    consumer.terminate().await?;
    let replay = format!("replay --topic {topic}");
    world.oncebox(Old, &replay).await?;
    world.until("count(*) = 0 from oncebox.outbox").await?;
    relay.terminate().await?;

    // Each of the two events has been followed by its transaction's end.
    let record = NewRecord::new("rerun").key("k").id("rerun");
    world.kafka.produce(&topic, [record]).await?;
    let mut unread = TopicPartitionList::new();
    unread.add_partition_offset(&topic, 0, Offset::Offset(4))?;
    let admin = world.kafka.admin()?;
    admin.delete_records(&unread, &AdminOptions::new()).await?;
    refuse_deletes(world, "inbox_rerun_claim").await?;
    let consumer = world.consumer(Old, &arguments)?;
    world.until(&noted(5)).await?;
    let reprocess = format!("reprocess --consumer {topic} --id rerun --wait");
    world.oncebox(Old, &reprocess).await?;
    consumer.kill().await?;
    world.sql("drop function refuse cascade").await
}

async fn fill_inbox(world: &World, name: &str) -> Result<()> {
    let topic = format!("{name}-in");
    world.kafka.create_topic(&topic, 1, &[]).await?;
    let record = |key: &str, value: &str| NewRecord::new(value).key(key).id(value);
    let arguments = format!("{name} {topic} --retention {FOR_GOOD}");
    let noted = |offset| {
        format!("bool_or(next_offset = {offset} and topic = '{topic}') from oncebox.inbox_offsets")
    };

    let records = [record("a", "in doubt").header("do", "fail")];
    world.kafka.produce(&topic, records).await?;
    let consumer = world.consumer(Old, &format!("{arguments} --at-most-once"))?;
    world.until(&noted(1)).await?;
    consumer.terminate().await?;

    let records = [
        record("b", "handled"),
        record("b", &"handled, with a long id ".repeat(4)),
        record("c", "rejected").header("do", "reject"),
        record("c", "waiting"),
        record("d", "discarded").header("do", "reject"),
        record("d", "crashed").header("do", "crash"),
    ];
    world.kafka.produce(&topic, records).await?;
    let consumer = world.consumer(Old, &arguments)?;
    world.until(&noted(7)).await?;
    let unwanted = "select seq from oncebox.inbox_set_aside where id = 'discarded'";
    let unwanted: i64 = world.value(unwanted).await?;
    let discard = format!("failed discard {unwanted} --consumer {name} --reason unwanted");
    world.oncebox(Old, &discard).await?;
    assert_eq!(consumer.wait().await?.code(), Some(70));
    Ok(())
}

async fn fill_outbox(world: &World, name: &str) -> Result<()> {
    let topic = format!("{name}-out");
    let small = [("max.message.bytes", "1000")];
    world.kafka.create_topic(&topic, 1, &small).await?;
    let stage = |label: &str| {
        format!(
            "select oncebox.stage('{topic}', 'k', '{label} ' || n, '{{\"h\": \"v\"}}') from generate_series(1, 3) n"
        )
    };
    let too_large = "(select string_agg(encode(sha256(n::text::bytea), 'base64'), '') from generate_series(1, 30) n)";
    world
        .sql(&format!(
            "{};
             select oncebox.stage('{topic}', 'discarded', {too_large});
             select oncebox.stage('{topic}', 'held', {too_large});
             select oncebox.stage('{topic}', 'held', 'behind');
             select oncebox.stage('{name}-absent', 'k', 'for a missing topic');
             select oncebox.schedule('{topic}', 'k', 'later', '2999-01-01', name => 'timer')",
            stage("kept")
        ))
        .await?;
    let relay = world.spawn(
        Old,
        &format!("relay --name {name} --keep-published {FOR_GOOD}"),
    )?;
    world
        .until("count(*) = 2 from oncebox.outbox_held_event")
        .await?;
    world
        .until("count(*) = 1 from oncebox.outbox_held_topic")
        .await?;
    world
        .until("count(*) = 4 from oncebox.outbox_published")
        .await?;
    let unwanted = "select id::text from oncebox.outbox where key = 'discarded'";
    let unwanted: String = world.value(unwanted).await?;
    let discard = format!("failed discard {unwanted} --reason unwanted");
    world.oncebox(Old, &discard).await?;

    // The next batch reaches Kafka, and cannot be settled.
    refuse_deletes(world, "outbox").await?;
    world.sql(&stage("recorded")).await?;
    world.kafka.wait_for_records(&topic, 6).await?;
    relay.kill().await?;
    world.sql("drop function refuse cascade").await?;
    world.sql(&stage("pending")).await?;

    let markers = format!("oncebox-{name}");
    let marker = world.kafka.read_committed(&markers).await?.pop();
    let marker = marker.context("the batch has no marker")?;
    assert!(marker.headers.is_empty());
    world
        .sql("create table last_marker (key bytea, payload bytea)")
        .await?;
    let keep = "insert into last_marker values ($1, $2)";
    world
        .client
        .execute(keep, &[&marker.key, &marker.payload])
        .await?;
    Ok(())
}
