//! `oncebox failed --consumer` and `oncebox dedup`.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use oncebox_harness::{NewRecord, Process, Record, run};
use serde_json::{Value, json};

use crate::world::{World, numbered, record};

#[tokio::test]
async fn failed_lists_shows_retries_and_discards_a_consumers_messages() -> Result<()> {
    let world = World::new(1).await?;
    let failed = async |arguments: &[&str]| {
        run(world
            .db
            .cli(&[&["failed"], arguments, &["--consumer", &world.db.name]].concat()))
        .await
    };
    assert!(failed(&["list"]).await?.starts_with("Nothing"));
    let unnamed = run(world.db.cli(&["failed", "list", "--consumer", ""])).await;
    assert!(format!("{:#}", unnamed.unwrap_err()).contains("a consumer's name must be"));
    let consumer = world.start()?;
    world
        .produce([record("a", 1).header("do", "reject"), record("a", 2)])
        .await?;
    world.wait_for_commit(2).await?;
    world
        .produce([
            record("b", "\x1b[2J").header("do", "reject"),
            record("b", 2),
        ])
        .await?;
    world.wait_for_commit(4).await?;

    let of_other_topic = failed(&["list", "--topic", "other"]).await?;
    assert_eq!(of_other_topic.trim(), "Nothing matches.");
    assert!(
        run(world.db.cli(&["failed", "list"]))
            .await?
            .contains(&format!("--consumer {}", world.db.name))
    );
    assert_eq!(
        failed(&["list"])
            .await?
            .matches("scripted rejection")
            .count(),
        2
    );
    let listed: Value = serde_json::from_str(&failed(&["list", "--json"]).await?)?;
    assert_eq!(
        (
            &listed[0]["key"],
            &listed[0]["waiting"],
            &listed[1]["offset"]
        ),
        (&json!("a"), &json!(1), &json!(2))
    );
    let (a, b) = (listed[0]["id"].to_string(), listed[1]["id"].to_string());
    let shown = failed(&["show", &b]).await?;
    assert!(
        shown.contains("payload         \\u{1b}[2J")
            && shown.contains("do: reject")
            && !shown.contains('\x1b'),
        "{shown}"
    );

    // One wrong id, and nothing is done.
    for (wrong, cause) in [
        ("999", "no failed message has the id 999"),
        ("x", "is not a set-aside message's id"),
    ] {
        let error = failed(&["discard", &a, wrong, "--reason", "typo"])
            .await
            .unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
    world.db.mend().await?;
    assert!(
        failed(&["discard", &b, "--reason", "test data"])
            .await?
            .starts_with("Discarded 1 message")
    );
    failed(&["retry", "--topic", &world.topic]).await?;
    world.db.wait_for(3, "effects").await?;
    assert_eq!(
        [world.db.values("a").await?, world.db.values("b").await?],
        [vec!["1", "2"], vec!["2"]]
    );
    assert!(
        failed(&["list", "--discarded"])
            .await?
            .contains("test data")
    );
    let copy: Value = serde_json::from_str(&failed(&["show", &b, "--json"]).await?)?;
    assert_eq!(
        (&copy["state"], &copy["payload"]),
        (&json!("discarded"), &json!("\x1b[2J"))
    );
    consumer.stop().await
}

fn dedup(world: &World<'_>, to: &str, arguments: &[&str]) -> Result<Process> {
    let mut command = world.db.cli(&[
        "dedup",
        "--from",
        &world.topic,
        "--to",
        to,
        "--consumer",
        &world.db.name,
    ]);
    command
        .args(["--brokers", &world.kafka.brokers(), "--lease", "2s"])
        .args(arguments);
    Process::spawn("dedup", command)
}

/// What a copy must keep, by key and then in order. One that is late has its time in a header.
fn kept(mut records: Vec<Record>) -> Vec<impl PartialEq + std::fmt::Debug> {
    records.sort_by(|a, b| a.key.cmp(&b.key));
    let kept = |mut record: Record| {
        let original = record.headers.pop_if(|(name, _)| name == "oncebox_time");
        let time = original.map_or(Some(record.timestamp.to_string().into()), |(_, time)| time);
        (record.key, record.payload, record.headers, time)
    };
    records.into_iter().map(kept).collect()
}

#[tokio::test]
async fn dedup_copies_each_record_once_and_unchanged_through_a_kill() -> Result<()> {
    let world = World::new(3).await?;
    let to = world.kafka.topic(2).await?;
    // Either copy of a record without a key may be the one that passes, so they are alike.
    let now = UNIX_EPOCH.elapsed()?.as_millis() as i64;
    let odd = [
        NewRecord::default().key("gone").id("tombstone"),
        NewRecord::new(*b"\0\xff")
            .header("a", "1")
            .null_header("a")
            .id("keyless")
            .timestamp(now),
    ];
    let originals = || odd.clone().into_iter().chain(numbered(10, 0..200));
    world.produce(originals()).await?;
    let expected = kept(world.kafka.read_committed(&world.topic).await?);

    let first = dedup(&world, &to, &["--id", "header:id"])?;
    world.db.wait_for(1, "oncebox.inbox").await?;
    first.kill().await?;
    world.produce(originals()).await?;
    let second = dedup(&world, &to, &["--id", "header:id"])?;
    world.wait_for_commit(4004).await?;
    world
        .db
        .wait_for(
            1,
            "(select) as drained where not exists (select from oncebox.outbox)",
        )
        .await?;
    assert_eq!(
        kept(world.kafka.wait_for_records(&to, 2002).await?),
        expected
    );
    assert!(second.terminate().await?.success());
    Ok(())
}

#[tokio::test]
async fn dedup_with_a_window_gives_each_occurrence_an_id() -> Result<()> {
    let world = World::new(1).await?;
    let to = world.kafka.topic(1).await?;
    let first = UNIX_EPOCH.elapsed()?.as_millis() as i64 - 3_600_000;
    let alert = |minute: i64| {
        NewRecord::new(json!({ "alert": "disk", "minute": minute }).to_string())
            .timestamp(first + minute * 60_000)
    };
    world.produce([0, 5, 29, 31].map(alert)).await?;
    let _dedup = dedup(&world, &to, &["--id", "json:/alert", "--window", "30m"])?;
    let copies = world.kafka.wait_for_records(&to, 2).await?;
    // The copies of old records get the topic's whole retention.
    for (copy, minute) in copies.iter().zip([0, 31]) {
        let original = (first + minute * 60_000).to_string();
        assert_eq!(copy.header("oncebox_time"), Some(original.as_bytes()));
        assert!(copy.timestamp >= first + 3_600_000, "{copy:?}");
    }
    assert_eq!(copies.len(), 2);
    assert!(copies[0].id().is_some() && copies[0].id() != copies[1].id());
    Ok(())
}

#[tokio::test]
async fn dedup_refuses_bad_flags_before_it_reads_anything() -> Result<()> {
    let world = World::new(1).await?;
    for (to, flags, cause) in [
        (&*world.topic, &["--id", "key"][..], "different topics"),
        ("no spaces", &["--id", "key"], "--to"),
        ("out", &["--id", "body"], "json:/pointer"),
        ("out", &["--id", "key", "--window", "8d"], "retention"),
    ] {
        let process = dedup(&world, to, flags)?;
        assert_eq!(process.wait().await?.code(), Some(2));
        assert!(process.log().contains(cause), "{}", process.log());
    }
    assert_eq!(world.db.count("oncebox.outbox").await?, 0);
    Ok(())
}

#[tokio::test]
async fn dedup_takes_a_groups_settings_for_kip_848_and_names_what_it_ignores() -> Result<()> {
    let world = World::new(1).await?;
    let to = world.kafka.topic(1).await?;
    let with = |settings: &str| {
        let flags = settings.split(' ').flat_map(|setting| ["-X", setting]);
        dedup(
            &world,
            &to,
            &flags.chain(["--id", "key"]).collect::<Vec<_>>(),
        )
    };
    // Only under that protocol is the broker asked for an assignor.
    let refused = with("group.protocol=consumer group.remote.assignor=absent")?;
    refused.wait_for_log("assignor").await?;
    assert!(!refused.wait().await?.success());

    let dedup = with("group.protocol=consumer linger.ms=1 auto.offset.reset=latest")?;
    world.produce([NewRecord::new("v").key("k")]).await?;
    world.kafka.wait_for_records(&to, 1).await?;
    let log = dedup.log();
    let warnings: Vec<_> = log.lines().filter(|l| l.contains("no effect")).collect();
    assert!(
        matches!(warnings[..], [line] if line.ends_with(r#"["auto.offset.reset"]"#)),
        "{log}"
    );
    Ok(())
}
